fn main() {
    // Large buffers are mapped, which `memory.rs` would otherwise not see.
    println!("cargo::rustc-link-arg-bins=-Wl,--wrap=mmap64");
    println!("cargo::rerun-if-changed=build.rs");
}
