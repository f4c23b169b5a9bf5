//! The daemon under storms and faults: it stays within its bounds, keeps serving, and says what
//! it dropped. The long storms are in `benches/soak`.

mod checks;
mod clients;
mod crowds;
mod disk;
mod neighbours;
mod overflow;
mod readers;
mod storms;
mod traffic;
