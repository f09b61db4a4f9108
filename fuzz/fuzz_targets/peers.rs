#![no_main]

blockd_fuzz::target!(peers);
