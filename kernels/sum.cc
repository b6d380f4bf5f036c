#include "kernels/sum.h"

#include "kernels/native_fold.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sum.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace banyan::kernels::HWY_NAMESPACE {
namespace {

// `finish` takes each vector of sums before it is stored.
template <typename Finish>
HWY_INLINE void SumThen(ElementType type, std::span<const Term> terms, void* out, size_t count,
                        Finish finish) {
  WithType(type, [&]<typename T>(T*) HWY_ATTR {
    const Term first = terms.front();
    const std::span<const Term> rest = terms.subspan(1);
    ForEachVector(count, [=](auto at) HWY_ATTR {
      Floats sum = hn::Mul(at.Load(static_cast<const T*>(first.values)), Splat(first.weight));
      for (const Term& term : rest) {
        sum = hn::MulAdd(at.Load(static_cast<const T*>(term.values)), Splat(term.weight), sum);
      }
      at.Store(finish(sum), static_cast<T*>(out));
    });
  });
}

void Fold(Folding folding, ElementType type, std::span<const Term> terms, void* out, size_t count,
          uint32_t divisor) {
  if (folding == Folding::kSum) {
    if (divisor == 1)
      return SumThen(type, terms, out, count, [](Floats sum) HWY_ATTR { return sum; });
    return SumThen(type, terms, out, count,
                   [divisor](Floats sum) HWY_ATTR { return hn::Div(sum, Splat(divisor)); });
  }
  WithType(type, [&]<typename T>(T*) HWY_ATTR {
    ForEachVector(count, [=](auto at) HWY_ATTR {
      Floats result = at.Load(static_cast<const T*>(terms.front().values));
      for (const Term& term : terms.subspan(1)) {
        const Floats next = at.Load(static_cast<const T*>(term.values));
        const auto better = folding == Folding::kMin ? hn::Lt(next, result) : hn::Gt(next, result);
        result = folding == Folding::kProduct
                     ? hn::Mul(result, next)
                     : hn::IfThenElse(hn::Or(better, hn::IsNaN(next)), next, result);
      }
      at.Store(result, static_cast<T*>(out));
    });
  });
}

void AddScaled(ElementType type, Term term, float* sum, size_t count) {
  WithType(type, [&]<typename T>(T*) HWY_ATTR {
    ForEachVector(count, [=](auto at) HWY_ATTR {
      const Floats values = at.Load(static_cast<const T*>(term.values));
      at.Store(hn::MulAdd(values, Splat(term.weight), at.Load(sum)), sum);
    });
  });
}

void Widen(ElementType type, Term term, float* out, size_t count) {
  WithType(type, [&]<typename T>(T*) HWY_ATTR {
    ForEachVector(count, [=](auto at) HWY_ATTR {
      at.Store(hn::Mul(at.Load(static_cast<const T*>(term.values)), Splat(term.weight)), out);
    });
  });
}

void Narrow(const float* values, ElementType type, void* out, size_t count) {
  WithType(type, [&]<typename T>(T*) HWY_ATTR {
    ForEachVector(count,
                  [=](auto at) HWY_ATTR { at.Store(at.Load(values), static_cast<T*>(out)); });
  });
}

}  // namespace
}  // namespace banyan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace banyan::kernels {

HWY_EXPORT(Fold);
HWY_EXPORT(AddScaled);
HWY_EXPORT(Widen);
HWY_EXPORT(Narrow);

void WeightedSum(ElementType type, std::span<const Term> terms, void* out, size_t count) {
  Fold(Folding::kSum, type, terms, out, count);
}

void Fold(Folding folding, ElementType type, std::span<const Term> terms, void* out, size_t count,
          uint32_t divisor) {
  if (!IsComputable(type)) return FoldNatively(folding, type, terms, out, count, divisor);
  HWY_DYNAMIC_DISPATCH(Fold)(folding, type, terms, out, count, divisor);
}

void AddScaled(ElementType type, Term term, float* sum, size_t count) {
  HWY_DYNAMIC_DISPATCH(AddScaled)(type, term, sum, count);
}

void Widen(ElementType type, Term term, float* out, size_t count) {
  HWY_DYNAMIC_DISPATCH(Widen)(type, term, out, count);
}

void Narrow(const float* values, ElementType type, void* out, size_t count) {
  HWY_DYNAMIC_DISPATCH(Narrow)(values, type, out, count);
}

}  // namespace banyan::kernels
#endif
