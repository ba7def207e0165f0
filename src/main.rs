fn main() -> std::process::ExitCode {
    iocsync::main()
}
