// A kernel's call, held for later: any contract, with its operands at hand.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/compiler/views.h"
#include "engine/core/dispatch.h"
#include "engine/core/precision.h"
#include "kernels/common/operands.h"

namespace kinema::compiler {

using kernels::Access;

struct Use {
  View view;
  Access access;

  bool reads() const { return access != Access::write; }
  bool writes() const { return access != Access::read; }
  /// Whether their order matters.
  bool conflicts_with(const Use& other) const { return (writes() || other.writes()) && overlap(view, other.view); }
};

/// What a product is to a linear layer: its result, or a gradient, whose left factor is then the result's gradient.
enum class Role { none, result, gradient };

/// What a call keeps of the moment when it was made.
struct Origin {
  Precision precision;
  int range;  ///< among its program's, or -1
  Role role = Role::none;
};

class Call {
 public:
  using Visitor = std::function<void(View&, Access)>;

  Call() = default;
  template <class Contract>
  Call(Contract contract, Origin origin)
      : origin(origin), held_(std::make_unique<Holder<Contract>>(std::move(contract))) {}

  explicit operator bool() const { return held_ != nullptr; }
  Call clone() const { return held_->clone(origin); }

  /// Null if it is another contract.
  template <class Contract>
  Contract* as() const {
    auto* const holder = dynamic_cast<Holder<Contract>*>(held_.get());
    return holder != nullptr ? &holder->contract : nullptr;
  }

  /// Those that are present, always in the same order.
  void for_each_operand(const Visitor& visit) const { held_->for_each_operand(visit); }
  std::vector<Use> uses() const {
    std::vector<Use> uses;
    for_each_operand([&](View& view, Access access) { uses.push_back({view, access}); });
    return uses;
  }

  std::string name() const { return held_->name(); }
  /// Its name and costs.
  Span span() const {
    const PrecisionScope scope(origin.precision);
    return held_->span();
  }
  void run(Device device) const {
    const PrecisionScope scope(origin.precision);
    held_->run(device);
  }

  Origin origin{};

 private:
  struct Held {
    virtual ~Held() = default;
    virtual Call clone(Origin origin) const = 0;
    virtual void for_each_operand(const Visitor& visit) = 0;
    virtual std::string name() const = 0;
    virtual Span span() const = 0;
    virtual void run(Device device) const = 0;
  };

  template <class Contract>
  struct Holder final : Held {
    explicit Holder(Contract value) : contract(std::move(value)) {}
    Call clone(Origin origin) const override { return {contract, origin}; }
    void for_each_operand(const Visitor& visit) override { kernels::for_each_operand(contract, visit); }
    std::string name() const override { return detail::name_of(contract); }
    Span span() const override { return detail::span_of(contract); }
    void run(Device device) const override {
      if constexpr (requires { contract.run(); }) {
        contract.run();
      } else {
        detail::run_now(device, contract);
      }
    }

    Contract contract;
  };

  std::unique_ptr<Held> held_;
};

}  // namespace kinema::compiler
