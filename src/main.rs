//! A command.

fn main() {}
