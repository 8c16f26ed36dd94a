//! Measures lantern beside each baseline, in one run: `cargo run --release --example benchmark`.

fn main() -> anyhow::Result<()> {
    lantern_tests::benchmark::main()
}
