//! Limits the work that one request may cause. The limit grows linearly with the request's size.

/// The budget that every request starts with. A unit is about one byte that one rule reads.
const FIXED_UNITS: u64 = 20_000_000;
const UNITS_PER_BYTE: u64 = 2000;
/// The cost of starting an operator or a transformation, in addition to the bytes that it reads.
const UNITS_PER_CALL: u64 = 16;
const UNITS_PER_STEP: u64 = 10;

/// A request has caused more work than its [`Budget`] allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BudgetExceeded;

/// The work that one request may still cause.
pub struct Budget {
    left: u64,
    pub(crate) used: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self { left: FIXED_UNITS, used: 0 }
    }
}

impl Budget {
    pub(crate) fn grant(&mut self, bytes: usize) {
        self.left += bytes as u64 * UNITS_PER_BYTE;
    }

    fn spend(&mut self, units: u64) -> Result<(), BudgetExceeded> {
        self.left = self.left.checked_sub(units).ok_or(BudgetExceeded)?;
        self.used += units;
        Ok(())
    }

    /// Charges for one operation that reads `bytes`.
    pub fn read(&mut self, bytes: usize) -> Result<(), BudgetExceeded> {
        self.spend(UNITS_PER_CALL + bytes as u64)
    }

    /// Charges for one step of backtracking, which reads `bytes`.
    pub(crate) fn step(&mut self, bytes: usize) -> Result<(), BudgetExceeded> {
        self.spend(UNITS_PER_STEP + bytes as u64)
    }
}
