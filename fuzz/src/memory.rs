//! Holds an input to the memory that it declares. libFuzzer's own limit sees only gigabytes, and
//! no mapping that is left untouched.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    ffi::{c_int, c_void},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

/// For the pages of integers that are nested in one another, and for rounding up to huge pages.
const WORKING_BYTES: usize = 32 << 20;

/// A dictionary takes 17 bytes for an entry of one byte, and so may the tokens of its text.
const BYTES_PER_PLAIN_BYTE: usize = 36;

/// A field or a node of a few bytes becomes several structures in memory.
const BYTES_PER_INPUT_BYTE: usize = 256;

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);
static LARGEST_MAPPING_BYTES: AtomicUsize = AtomicUsize::new(0);
static DECLARED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Notes the plain size that the current input declares.
pub fn declare(plain_bytes: usize) {
    DECLARED_BYTES.store(plain_bytes, Relaxed);
}

/// Panics if `run` takes more memory than its input and what it [`declare`]s account for.
pub fn within_bounds<T>(input_bytes: usize, run: impl FnOnce() -> T) -> T {
    let before = HEAP_BYTES.load(Relaxed);
    PEAK_HEAP_BYTES.store(before, Relaxed);
    LARGEST_MAPPING_BYTES.store(0, Relaxed);
    declare(0);
    let result = run();
    let heap = PEAK_HEAP_BYTES.load(Relaxed) - before;
    let taken = heap.saturating_add(LARGEST_MAPPING_BYTES.load(Relaxed));
    let declared = DECLARED_BYTES.load(Relaxed);
    assert!(
        taken
            <= WORKING_BYTES + BYTES_PER_PLAIN_BYTE * declared + BYTES_PER_INPUT_BYTE * input_bytes,
        "an input of {input_bytes} bytes declared {declared} and took {taken}"
    );
    result
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(layout: Layout) {
    let before = HEAP_BYTES.fetch_add(layout.size(), Relaxed);
    PEAK_HEAP_BYTES.fetch_max(before.saturating_add(layout.size()), Relaxed);
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(start, layout) }
    }
}

/// `build.rs` has the linker send every call of `mmap64` here.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_mmap64(
    address: *mut c_void,
    len: usize,
    protection: c_int,
    flags: c_int,
    file: c_int,
    offset: libc::off_t,
) -> *mut c_void {
    LARGEST_MAPPING_BYTES.fetch_max(len, Relaxed);
    // SAFETY: it is the same call by its other name, and the caller's promises are passed on.
    unsafe { libc::mmap(address, len, protection, flags, file, offset) }
}
