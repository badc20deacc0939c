fn main() {
    // Loaders dlclose their layers and injections, while our hooks and handlers must stay.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
