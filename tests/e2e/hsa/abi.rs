//! Our bindings against AMD's headers.

use std::collections::BTreeSet;

use gpuprof_bindings::rocm::hsa::ApiTableVersion;
use gpuprof_bindings::rocm::tables::Table;
use gpuprof_bindings::rocm::{hip, hsa, opencl};

use super::*;
use crate::abi::{assert_compiles, constants, layout, signature};

#[test]
fn hsa_bindings_and_table_layouts_match_the_headers() {
    for rocm in Rocm::all() {
        let (major_id, amd_slots) = if rocm.major == 5 { (1, 48) } else { (2, 71) };
        let mut claims = vec![format!("HSA_AMD_EXT_API_TABLE_MAJOR_VERSION == {major_id}")];
        for (table, name, slots) in [
            (Table::Core, "CoreApiTable", 125),
            (Table::Amd, "AmdExtTable", amd_slots),
            (Table::Image, "ImageExtTable", 13),
        ] {
            let minor_id = 16 + 8 * slots;
            claims.push(format!("sizeof({name}) == {minor_id}"));
            let functions = table
                .functions(ApiTableVersion { major_id, minor_id, ..Default::default() })
                .unwrap();
            assert_eq!(functions.len(), slots as usize);
            for (slot, function) in
                functions.iter().map(|function| function.signature()).enumerate()
            {
                let field = format!("{}_fn", function.name);
                claims.push(signature(&function, &format!("decltype({name}::{field})")));
                claims.push(format!("offsetof({name}, {field}) == 16 + 8 * {slot}"));
            }
        }
        let declared = hsa::CONSTANTS
            .iter()
            .filter(|(name, _)| rocm.major > 5 || !name.ends_with("FAMILY_ID"));
        claims.extend(constants(&declared.copied().collect::<Vec<_>>()));
        claims.extend(hsa::STRUCTS.iter().flat_map(|ours| layout(ours, ours.name)));
        claims.extend(constants(opencl::CONSTANTS));
        let headers =
            ["hsa/hsa_api_trace", "hsa/hsa_ven_amd_loader", "hsa/amd_hsa_signal", "CL/cl_ext"];
        let prelude = headers.map(|header| format!("#include <{header}.h>\n")).concat();
        let flags = rocm.flags();
        let flags: Vec<_> =
            flags.iter().map(String::as_str).chain(["-DAMD_INTERNAL_BUILD"]).collect();
        assert_compiles(&prelude, claims, &flags);
    }
}

/// How many words a call takes up: arguments of up to two go in six registers while those last.
const WORDS: &str = "
template <class R, class... A> constexpr int words(R (*)(A...)) {
  int registers = 0, stack = 0;
  for (int size : {0, int((sizeof(A) + 7) / 8)...}) (size <= 2 && registers + size <= 6 ? registers : stack) += size;
  return stack ? 6 + stack : registers;
}
";

#[test]
fn hip_bindings_match_the_headers_of_hip_5() {
    // Read as C, the header has no overloads.
    let read = "echo '#include <hip/hip_runtime_api.h>' | cc -E -P -x c -D__HIP_PLATFORM_AMD__ -";
    let header = Scratch::new().shell(read, &[]).ok().stdout;
    let declared: BTreeSet<_> =
        header.split(|character: char| !character.is_alphanumeric() && character != '_').collect();
    let (mut claims, mut unchecked) = (constants(hip::CONSTANTS), Vec::new());
    for function in hip::Function::ALL {
        let (name, words) = (
            function.unmangled().signature().name.trim_end_matches("_spt"),
            function.signature().arity,
        );
        if declared.contains(name) {
            claims.push(format!("words(decltype(&{name})()) <= {words}"));
        } else if words != 6 {
            unchecked.push(name);
        }
    }
    let prelude = format!(
        "#include <initializer_list>\n#define _Bool bool\n#define restrict\nnamespace c {{{header}}}\nusing namespace c;{WORDS}"
    );
    assert_compiles(&prelude, claims, &["-fpermissive"]);
    // No package has the C headers of these. Of the other new ones, we pass on all six registers.
    assert_eq!(
        BTreeSet::from_iter(unchecked),
        [
            "hipExtModuleLaunchKernel",
            "hipHccModuleLaunchKernel",
            "hipMemcpy2DArrayToArray",
            "hipModuleLaunchCooperativeKernel"
        ]
        .into()
    );
}
