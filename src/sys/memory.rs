//! Makes glibc's allocator return freed memory to the system. By default, the daemon would stay as large as it was
//! during its largest poll.

/// Tunes the allocator. Call this before any thread starts.
pub fn configure() {
    #[cfg(target_env = "gnu")]
    {
        use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD};

        // A buffer of 4 MiB or more gets its own pages, which are returned as soon as the buffer is freed.
        glibc::mallopt(M_MMAP_THRESHOLD, 4 << 20);
        // Up to 16 MiB of other free memory is kept for the next batch, until `trim` is called.
        glibc::mallopt(M_TRIM_THRESHOLD, 16 << 20);
        // `trim` can shrink only the first arena.
        glibc::mallopt(M_ARENA_MAX, 1);
    }
}

/// Returns the free pages between small allocations to the system. This may block.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    glibc::malloc_trim(0);
}

#[cfg(target_env = "gnu")]
#[allow(unsafe_code, reason = "both functions take only numbers, and are safe on any thread at any time")]
mod glibc {
    use std::ffi::c_int;

    unsafe extern "C" {
        pub safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        pub safe fn malloc_trim(keep: usize) -> c_int;
    }
}
