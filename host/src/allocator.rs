//! The process's allocator.
//!
//! Batches are allocated by one thread and freed by another. mimalloc takes such a block back only after 100 further
//! allocations of its slow kind, and so would keep dozens of dead batches for each thread.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};

use mimalloc::MiMalloc;

/// Filling a block of this size takes much longer than a collection.
const LARGE_BYTES: usize = 1 << 20;

pub struct Allocator;

fn collect_before(size: usize) {
    if size >= LARGE_BYTES {
        // SAFETY: any thread may collect its own heap at any time.
        unsafe { libmimalloc_sys::mi_collect(false) }
    }
}

// SAFETY: each call goes to mimalloc unchanged.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        collect_before(layout.size());
        unsafe { MiMalloc.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        collect_before(layout.size());
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        collect_before(size);
        unsafe { MiMalloc.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}
