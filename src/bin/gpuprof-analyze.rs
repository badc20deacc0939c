fn main() -> std::process::ExitCode {
    gpuprof_analyzer::main()
}
