//! Builds seccomp filters, for the command and for netd.

use std::collections::BTreeMap;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

/// An argument's index, how it is compared, and with what.
pub type Test = (u8, SeccompCmpOp, u64);

/// The calls that a filter picks out.
pub struct Calls(BTreeMap<i64, Vec<SeccompRule>>);

impl Calls {
    /// These, whatever their arguments.
    pub fn new(calls: &[i64]) -> Self {
        Self(calls.iter().map(|&call| (call, Vec::new())).collect())
    }

    /// Adds `call`, where its arguments pass all of `tests`.
    pub fn add(&mut self, call: i64, tests: &[Test]) -> Result<(), BackendError> {
        // The kernel reads these arguments as 32 bits, so high bits must not disguise them.
        let condition = |(index, comparison, value)| {
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value)
        };
        let conditions: Result<_, _> = tests.iter().cloned().map(condition).collect();
        (self.0.entry(call).or_default()).push(SeccompRule::new(conditions?)?);
        Ok(())
    }

    pub fn filter(
        self,
        these: SeccompAction,
        others: SeccompAction,
    ) -> Result<BpfProgram, BackendError> {
        let arch = std::env::consts::ARCH.try_into()?;
        SeccompFilter::new(self.0, others, these, arch)?.try_into()
    }
}
