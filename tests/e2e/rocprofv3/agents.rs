//! A device's number depends on the machine, not on what a process uses or sees.

use super::*;
use crate::hsa::rocm::*;

const INDICES: &str = "type,absolute_index,relative_index,type_relative_index";

#[test]
fn the_three_modes_differ_after_a_masked_node_in_every_output() {
    for rocm in Rocm::all() {
        let scratch = rocm.scratch(TWO_GPUS_AFTER_A_MASKED_ONE);
        scratch.trace(&[&hsa_workloads(&rocm), "transpose", "1"]).ok();
        assert_eq!(
            scratch.table("agents").project(INDICES),
            ["CPU,0,0,0", "GPU,2,1,0", "GPU,3,2,1"]
        );
        assert_eq!(scratch.table("kernels").project("agent"), ["Agent 2"]);
        for (mode, cpu, gpu) in [
            ("absolute", "Agent 0", "Agent 3"),
            ("relative", "Agent 0", "Agent 2"),
            ("type-relative", "CPU 0", "GPU 1"),
        ] {
            let copies = [format!("{cpu},{gpu}"), format!("{gpu},{cpu}")];
            export(&scratch, &["-A", mode]);
            assert_eq!(file(&scratch, "kernel_trace").project("Agent_Id"), [gpu]);
            assert_eq!(
                file(&scratch, "memory_copy_trace").project("Source_Agent_Id,Destination_Agent_Id"),
                copies
            );
            assert_eq!(
                file(&scratch, "memory_allocation_trace").project("Agent_Id"),
                [cpu, gpu, "", ""]
            );
            assert_eq!(
                scratch
                    .selected("copies", &["-A", mode, "--chrome"])
                    .project("source_agent,destination_agent"),
                copies
            );
            assert_mentions(&scratch.read("out.trace.json"), &[gpu]);
            assert_mentions(&scratch.analyze(&["-A", mode]).ok().stdout, &[gpu]);
        }
        assert_eq!(
            file(&scratch, "agent_info").project("Node_Id,Logical_Node_Id"),
            ["0,0", "2,1", "3,2"]
        );
        let results = results(&scratch);
        let indices = items(&results["agents"]).iter().map(|agent| {
            ["node_id", "logical_node_id", "logical_node_type_id"].map(|field| index(&agent[field]))
        });
        assert_eq!(indices.collect::<Vec<_>>(), [[0, 0, 0], [2, 1, 0], [3, 2, 1]]);
    }
}

#[test]
fn a_gpu_that_a_process_calls_its_first_keeps_its_number() {
    let rocm = Rocm::debian();
    let (scratch, program) = (rocm.scratch(TWO_GPUS), hsa_workloads(&rocm));
    let trace = |job: &str| scratch.trace(&["bash", "-c", job, &program]).ok();
    trace(r#"ROCR_VISIBLE_DEVICES=1 "$0" transpose 0"#);
    assert_eq!(scratch.table("kernels").project("agent"), ["Agent 2"]);
    assert_eq!(scratch.table("agents").project("name")[1..], ["gfx90a", PRODUCT]);

    trace(
        r#"for gpu in 1 0; do ROCR_VISIBLE_DEVICES=$gpu "$0" transpose 0; done; "$0" transpose 1"#,
    );
    assert_eq!(scratch.table("kernels").project("agent"), ["Agent 2", "Agent 1", "Agent 2"]);
    assert_eq!(scratch.table("agents").project("name")[1..], [PRODUCT; 2]);
}

#[test]
fn ranks_that_are_each_confined_to_a_gpu_do_not_share_a_number() {
    let rocm = Rocm::debian();
    let (scratch, program) = (rocm.scratch(&["gpu", "masked", "masked"]), hsa_workloads(&rocm));
    scratch.run(&[&source("tests/doubles/kfd-machine"), "other", "masked", "masked", "gpu"]).ok();
    let job = r#"export SLURM_JOB_ID=1
        RANK=0 "$RUN" --quiet -o out.bin "$1" transpose 0
        RANK=1 SIMULATED_MACHINE=$PWD/other "$RUN" --quiet -o other.bin "$1" transpose 0"#;
    scratch.shell(job, &[&program]).ok();
    assert_eq!(
        scratch.selected("kernels", &["other.bin", "-o", "out"]).project("rank,agent"),
        ["0,Agent 1", "1,Agent 2"]
    );
    assert_eq!(file(&scratch, "agents").project(INDICES), ["CPU,0,0,0", "GPU,1,1,0", "GPU,3,2,1"]);
}

#[test]
fn nvidia_gpus_that_cuda_does_not_show_are_counted_after_amds_nodes() {
    let libraries = [CUDA_13.libcuda(), CUDA_13.libcupti()].map(|path| folder_of(&path)).join(":");
    let scratch = Rocm::debian().scratch(&["masked", "gpu"]).with(("LD_LIBRARY_PATH", libraries));
    // The double shows the second and the fourth.
    for bus in ["0000:1a:00.0", "0000:3a:00.0", "0000:4a:00.0", "0000:b1:00.0"] {
        let folder = scratch.path(&format!("machine/proc/driver/nvidia/gpus/{bus}"));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(
            folder.join("information"),
            "Model: \t NVIDIA H100\nGPU UUID: \t GPU-????\n",
        )
        .unwrap();
    }
    scratch.trace(&[&CUDA_13.program("cuda_scenarios", &[]), "two_devices", "1"]).ok();
    for (mode, labels) in [
        ("absolute", ["Agent 4", "Agent 6"]),
        ("relative", ["Agent 3", "Agent 5"]),
        ("type-relative", ["GPU 2", "GPU 4"]),
    ] {
        assert_eq!(scratch.selected("kernels", &["-A", mode]).project("agent"), labels);
    }
    assert_eq!(
        file(&scratch, "agents").project("name")[2..],
        ["NVIDIA H100", "Double GPU"].repeat(2)
    );
}
