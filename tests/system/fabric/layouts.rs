//! What farside declares of libfabric's ABI is what the C compiler makes of the real headers.

use std::{fmt::Write, fs, process};

use super::{compile, scratch};

#[path = "../../../dsm/src/transport/fabric/abi.rs"]
mod abi;

#[test]
fn every_constant_and_field_matches_the_headers() {
    let headers = ["fi_atomic", "fi_cm", "fi_errno", "fi_rma", "fi_tagged", "providers/fi_prov"];
    let mut source = headers.map(|name| format!("#include <rdma/{name}.h>\n")).concat();
    let mut claim = |fact: String| writeln!(source, "_Static_assert({fact}, \"{fact}\");").unwrap();
    for (name, value) in abi::CONSTANTS {
        claim(format!("{name} == {value}ULL"));
    }
    for abi::Layout { name, size, fields } in abi::LAYOUTS {
        if let Some(size) = size {
            claim(format!("sizeof(struct {name}) == {size}"));
        }
        for (field, offset, size) in *fields {
            let field = field.trim_start_matches("r#");
            claim(format!("offsetof(struct {name}, {field}) == {offset}"));
            claim(format!("sizeof(((struct {name} *)0)->{field}) == {size}"));
        }
    }
    assert!(source.lines().count() > 300);
    let file = scratch(&format!("layouts.{}.c", process::id()));
    fs::write(&file, source).unwrap();
    compile(&file, &["-fsyntax-only"], "/dev/null".as_ref());
    fs::remove_file(file).unwrap();
}
