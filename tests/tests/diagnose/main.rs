//! Real leaks get the right verdict, and healthy workloads get none.

mod healthy;
