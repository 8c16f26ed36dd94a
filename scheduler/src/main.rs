fn main() {
    lantern_agent::process::keep_if_asked();
}
