//! Generates the protobuf types, and the list of SDK files that the binary carries.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    // protox parses the schema, so building needs no `protoc`.
    println!("cargo::rerun-if-changed=proto");
    let schema = protox::compile(["toolbay/v1/wire.proto", "protomcp/wire.proto"], ["proto"])?;
    prost_build::Config::new().bytes(["."]).disable_comments(["."]).compile_fds(schema)?;

    embed("sdk/python/toolbay", "py", "python_sdk.rs")
}

/// Writes an expression of type `&[(name, contents)]` for the folder's source files.
fn embed(folder: &str, extension: &str, target: &str) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={folder}");
    let mut entries = Vec::new();
    for entry in fs::read_dir(Path::new(&env::var("CARGO_MANIFEST_DIR")?).join(folder))? {
        let entry = entry?;
        if entry.path().extension().is_some_and(|found| found == extension) {
            entries.push(format!("({:?}, include_str!({:?}))", entry.file_name(), entry.path()));
        }
    }
    entries.sort();
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join(target), format!("&[{}]", entries.join(",")))?)
}
