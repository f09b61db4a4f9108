//! Vector instructions, chosen when the program runs.

/// Evaluates an expression, compiled once for any processor and once for those with AVX2. Only
/// what is inlined into it gains.
macro_rules! vectorized {
    ($kernel:expr) => {
        $crate::codec::encodings::simd::dispatch(
            #[inline(always)]
            || $kernel,
        )
    };
}
pub(super) use vectorized;

#[inline(always)]
pub fn dispatch<R>(kernel: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
        fn with_avx2<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: the processor has each of those features.
        return unsafe { with_avx2(kernel) };
    }
    kernel()
}

#[cfg(target_arch = "x86_64")]
#[inline]
pub fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("lzcnt")
        && is_x86_feature_detected!("popcnt")
}
