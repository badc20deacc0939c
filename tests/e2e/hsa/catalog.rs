//! What the trace says of the machine and of kernels' code.

use gpuprof_bindings::rocm::descriptor::{KernelDescriptor, Registers};
use gpuprof_format::catalog::{DeviceKind, Entry, Processor};
use gpuprof_format::read::Reader;
use itertools::Itertools;

use super::*;

/// The entries of one kind.
macro_rules! entries {
    ($scratch:expr, $kind:path) => {{
        let reader = Reader::open(&$scratch.path("out.bin")).unwrap();
        let entries = reader.catalog().iter().cloned();
        entries
            .filter_map(|entry| if let $kind(inner) = entry { Some(inner) } else { None })
            .collect_vec()
    }};
}

fn property(processor: &Processor, name: &str) -> Option<u64> {
    processor.properties.iter().find(|(known, _)| known == name).map(|&(_, value)| value)
}

#[test]
fn every_node_is_listed_under_its_true_number_whatever_the_process_sees() {
    for rocm in Rocm::all() {
        let scratch = rocm.scratch(TWO_GPUS_AFTER_A_MASKED_ONE).with(("ROCR_VISIBLE_DEVICES", "1"));
        scratch.trace(&[&rocm.program("hsa_scenarios", &[HSA]), "never_waits"]).ok();
        let processors = entries!(scratch, Entry::Processor);
        let places =
            processors.iter().map(|it| (it.node.unwrap(), it.masked, it.kind, it.bus.as_deref()));
        assert_eq!(
            places.collect_vec(),
            [
                (0, false, Some(DeviceKind::Cpu), None),
                (1, true, None, None),
                (2, false, Some(DeviceKind::Gpu), Some("0000:02:00.0")),
                (3, false, Some(DeviceKind::Gpu), Some("0000:03:00.0"))
            ]
        );
        let used = &processors[3];
        assert_eq!(
            [&used.name, &used.vendor, &used.product, &used.model],
            ["gfx90a", "AMD", PRODUCT, "aldebaran"]
        );
        assert_eq!(
            ["simd_count", "gpu_id"].map(|name| property(used, name)),
            [Some(16), Some(1003)]
        );
        let [device] = &entries!(scratch, Entry::Device)[..] else { panic!("it sees one GPU") };
        assert_eq!(
            (Some(&device.identity), device.node, device.memory_bytes),
            (used.identity.as_ref(), Some(3), Some(4 << 30))
        );
    }
}

#[test]
fn two_processes_that_each_call_another_gpu_the_first_use_two_agents() {
    for (scratch, program) in hsa_scenarios() {
        let script = r#"for gpu in 1 0 1; do ROCR_VISIBLE_DEVICES=$gpu "$0" never_waits; done"#;
        scratch.trace(&["sh", "-c", script, &program]).ok();
        assert_eq!(scratch.table("kernels").project("agent"), ["Agent 2", "Agent 1", "Agent 2"]);
    }
}

#[test]
fn nvidias_gpus_are_listed_by_a_process_that_uses_a_device_and_by_no_other() {
    let rocm = Rocm::debian();
    let scratch = rocm.scratch(&["gpu"]);
    for (bus, uuid) in [
        ("0000:3b:00.0", "????????-????-????-????-????????????"),
        ("0000:1a:00.0", "0123abcd-0000-1111-2222-333344445555"),
    ] {
        let folder = scratch.path(&format!("machine/proc/driver/nvidia/gpus/{bus}"));
        std::fs::create_dir_all(&folder).unwrap();
        let text = format!(
            "Model: \t\t NVIDIA H100\nIRQ:   \t\t 16\nGPU UUID: \t GPU-{uuid}\nBus Location: \t {bus}\n"
        );
        std::fs::write(folder.join("information"), text).unwrap();
    }
    scratch.trace(&["true"]).ok();
    assert_eq!(entries!(scratch, Entry::Processor), []);
    scratch.trace(&[&rocm.program("hsa_scenarios", &[HSA]), "never_waits"]).ok();
    let processors = entries!(scratch, Entry::Processor);
    let nvidias = processors.iter().filter(|it| it.vendor == "NVIDIA");
    assert_eq!(
        nvidias
            .map(|it| (it.bus.as_deref().unwrap(), it.identity.as_deref(), &*it.product))
            .collect_vec(),
        [
            ("0000:1a:00.0", Some("0123abcd000011112222333344445555"), "NVIDIA H100"),
            ("0000:3b:00.0", None, "NVIDIA H100")
        ]
    );
}

#[test]
fn a_kernels_code_is_described_once_for_all_gpus() {
    for rocm in Rocm::all() {
        let scratch = rocm.scratch(TWO_GPUS);
        scratch.trace(&[&rocm.program("hsa_work", &[HSA])]).ok();
        let [tiled, _] = entries!(scratch, Entry::KernelCode)[..] else {
            panic!("it runs two kernels")
        };
        assert_eq!(
            (tiled.static_shared_bytes, tiled.static_private_bytes, tiled.private_bytes),
            (1024, 0, 32)
        );
        assert_eq!(
            (tiled.vector_registers, tiled.accumulation_registers, tiled.scalar_registers),
            (40, 8, 16)
        );
    }
}

#[test]
fn registers_are_read_as_the_compiler_writes_them_for_each_architecture() {
    let scratch = Scratch::new();
    for (architecture, flags, accumulation, scalar) in [
        ("gfx803", "", 0, 72),
        ("gfx906", "", 0, 80),
        ("gfx908", "", 40, 80),
        ("gfx90a", "", 0, 80),
        ("gfx940", "", 0, 80),
        ("gfx1030", "", 0, 128),
        ("gfx1100", "-mwavefrontsize64", 0, 128),
    ] {
        std::fs::write(
            scratch.path("k.cl"),
            r#"kernel void k(void) { __asm__ volatile("" ::: "v39", "s65"); }"#,
        )
        .unwrap();
        let compile = format!(
            "clang-15 -O2 -nogpulib --target=amdgcn-amd-amdhsa -mcpu={architecture} {flags} -c k.cl"
        );
        scratch
            .shell(
                &format!(
                    "{compile} && objcopy -I elf64-little --dump-section .rodata=k.kd k.o copy.o"
                ),
                &[],
            )
            .ok();
        let bytes = std::fs::read(scratch.path("k.kd")).unwrap();
        let word = |offset: usize| u32::from_le_bytes(bytes[offset..][..4].try_into().unwrap());
        let mut descriptor = KernelDescriptor::default();
        descriptor.compute_pgm_rsrc3 =
            word(std::mem::offset_of!(KernelDescriptor, compute_pgm_rsrc3));
        descriptor.compute_pgm_rsrc1 =
            word(std::mem::offset_of!(KernelDescriptor, compute_pgm_rsrc1));
        descriptor.kernel_code_properties =
            word(std::mem::offset_of!(KernelDescriptor, kernel_code_properties)) as u16;
        assert_eq!(
            descriptor.registers(architecture),
            Some(Registers { vector: 40, accumulation, scalar }),
            "{architecture}"
        );
    }
}
