//! Has glibc's allocator give freed memory back. Left alone, it keeps a daemon as large as its largest poll made it.

/// Call it before any thread starts.
pub fn configure() {
    #[cfg(target_env = "gnu")]
    for (parameter, value) in [
        // Large buffers get pages of their own, which are returned as soon as they are freed.
        (nix::libc::M_MMAP_THRESHOLD, 4 << 20),
        // The rest is kept for the next batch, until `trim`, which can shrink only the first arena.
        (nix::libc::M_TRIM_THRESHOLD, 16 << 20),
        (nix::libc::M_ARENA_MAX, 1),
    ] {
        glibc::mallopt(parameter, value);
    }
}

/// Returns the free pages between small allocations. This may block.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    glibc::malloc_trim(0);
}

#[cfg(target_env = "gnu")]
#[allow(unsafe_code, reason = "both take only numbers, and may be called from any thread at any time")]
mod glibc {
    use std::ffi::c_int;

    unsafe extern "C" {
        pub safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        pub safe fn malloc_trim(keep: usize) -> c_int;
    }
}
