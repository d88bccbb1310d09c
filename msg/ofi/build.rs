//! libfabric closes its providers at exit, while this one's threads may still run.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
