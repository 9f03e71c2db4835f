fn main() -> std::process::ExitCode {
    cudagate::cli::run(std::env::args_os().collect()).into()
}
