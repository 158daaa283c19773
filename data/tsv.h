// Tables of users' text, such as names of files, with a tab between fields.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kinema::data {

/// One line, whatever the fields hold. Backslashes, control characters and bytes that are not UTF-8 are escaped as in
/// C, and an apostrophe goes before text that a spreadsheet would take for a formula or a quotation.
std::string tsv_row(const std::vector<std::string>& fields);

/// The fields that `tsv_row` was given, for each line.
std::vector<std::vector<std::string>> tsv_rows(const std::string& text);

}  // namespace kinema::data
