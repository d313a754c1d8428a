//! Replaces the toolchain's `memcmp`, which compares single bytes. Every comparison of strings ends here.
#![allow(unsafe_code)]

/// # Safety
///
/// Both pointers must be valid for `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, length: usize) -> i32 {
    let mut at = 0;
    while length - at >= 8 {
        // SAFETY: these eight bytes lie within `length`.
        let [a, b] = [left, right].map(|side| u64::from_le(unsafe { side.add(at).cast::<u64>().read_unaligned() }));
        if a != b {
            let first_difference = (a ^ b).trailing_zeros() & !7;
            return i32::from((a >> first_difference) as u8) - i32::from((b >> first_difference) as u8);
        }
        at += 8;
    }
    while at < length {
        // SAFETY: `at` is below `length`. Volatile reads keep the loop from becoming a call of this function.
        let [a, b] = [left, right].map(|side| unsafe { side.add(at).read_volatile() });
        if a != b {
            return i32::from(a) - i32::from(b);
        }
        at += 1;
    }
    0
}
