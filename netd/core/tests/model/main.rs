//! Every network verdict against a reference model.

mod policy;
mod reference;
mod requests;
mod run;
