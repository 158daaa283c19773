#include "trainers/core/exit_status.h"

#include "trainers/core/log.h"

namespace kinema::trainers {

int exit_status_of(std::string_view program, const std::function<int()>& work) {
  constexpr std::string_view kCannotPrint = "cannot write to standard output";
  const auto report = [&](std::string_view message, int status) {
    std::fflush(stdout);
    std::fputs(concat(program, ": ", printable(message, /*except=*/"\n"), '\n').c_str(), stderr);
    return status;
  };
  try {
    const int status = work();
    const bool printed = std::fflush(stdout) == 0 && std::ferror(stdout) == 0;
    return printed || status > 1 ? status : report(kCannotPrint, 2);
  } catch (const InputError& error) {
    return report(error.what(), 2);
  } catch (const std::filesystem::filesystem_error& error) {
    return report(concat(error.path1(), ": ", error.code().message()), 2);
  } catch (const std::bad_alloc&) {
    return report("out of memory. Use a smaller batch, model or cache", 2);
  } catch (const std::system_error& error) {
    return std::ferror(stdout) != 0 ? report(kCannotPrint, 2) : report(error.what(), 1);
  } catch (const std::exception& error) {
    return report(error.what(), 1);
  }
}

}  // namespace kinema::trainers
