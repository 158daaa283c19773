#pragma once

#include "engine/nn/scope.h"

namespace kinema::nn {

/// Of how often each code is used, [books, codes], averaged over the books.
Tensor perplexity_of(const Tensor& counts);

/// Vector quantisation with codes that follow a moving average of the vectors assigned to them, and restart from the
/// data when they fall out of use (van den Oord et al. 2017; Dhariwal et al. 2020).
class Codebook {
 public:
  struct Options {
    int64_t books = 1;
    int64_t codes = 1024;
    int64_t width = 256;
    double decay = 0.99;
    /// A restart also resets the code's averages. Without this it lasts a single step, unless the code is used in it.
    bool reset_on_restart = false;
    /// Whether the buffers of a single book keep their leading axis.
    bool book_axis = true;
  };

  struct Quantised {
    Tensor codes;       ///< i64 [n, books]
    Tensor vectors;     ///< f32 [n, books, width], outside the graph
    Tensor perplexity;  ///< of the codes' frequencies, averaged over the books
  };

  Codebook(const Scope& s, const Options& options);

  /// Quantises z [n, books, width]. In training mode it also stages the update, and a codebook that has never been
  /// trained first takes its codes from z. The update is that of the joined batch of the current GroupScope.
  Quantised operator()(const Tensor& z) const;

  /// Only the search.
  Tensor encode(const Tensor& z) const;
  /// Codes [..., books] to vectors [..., books, width].
  Tensor lookup(const Tensor& codes) const;
  /// [books, codes, width]
  const Tensor& embeddings() const { return embeddings_; }

 private:
  Tensor candidates(const std::string& draw, const Tensor& rows) const;

  Scope scope_;
  Options options_;
  Tensor embeddings_;
  Tensor usage_;  ///< [books, codes, 1]: the average count; all zeros until the first update
  Tensor sums_;   ///< like the embeddings: the average sum
};

}  // namespace kinema::nn
