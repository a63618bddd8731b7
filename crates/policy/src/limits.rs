//! The limits that the layers set, and the bounds on them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use skillcage_grants::Limits;

use crate::rule::Source;

const BYTES_PER_MIB: f64 = 1_048_576.0;

/// A key under `limits`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "each is the policy key of the same name")]
pub enum LimitKey {
    Seconds,
    Processes,
    MemoryMib,
    WrittenMib,
    OutputMib,
    WasmMemoryMib,
    WasmFuelMillions,
}

/// The limits as a policy writes them.
pub(crate) type LimitValues = BTreeMap<LimitKey, Option<f64>>;

pub(crate) fn is_usable(value: f64) -> bool {
    value > 0.0 && value < 1e9
}

#[derive(Clone, Debug, Default)]
pub(crate) struct LimitSettings {
    wanted: BTreeMap<LimitKey, f64>,
    /// The lowest of each, which nothing can raise.
    bounds: BTreeMap<LimitKey, (f64, Source)>,
}

impl LimitSettings {
    pub(crate) fn set(&mut self, values: &LimitValues) {
        self.wanted.extend(values.iter().filter_map(|(key, value)| Some((*key, (*value)?))));
    }

    pub(crate) fn set_seconds(&mut self, seconds: Option<f64>) {
        self.set(&[(LimitKey::Seconds, seconds.filter(|seconds| is_usable(*seconds)))].into());
    }

    /// A server lasts as long as its agent, and answers any number of requests.
    pub(crate) fn lift_for_server(&mut self) {
        const WITHOUT_END: f64 = 1e8;
        self.wanted.extend([LimitKey::Seconds, LimitKey::OutputMib].map(|key| (key, WITHOUT_END)));
    }

    pub(crate) fn bound(&mut self, values: &LimitValues, source: &Source) {
        for (key, value) in values.iter().filter_map(|(key, value)| Some((*key, (*value)?))) {
            if self.bounds.get(&key).is_none_or(|(lowest, _)| value < *lowest) {
                self.bounds.insert(key, (value, source.clone()));
            }
        }
    }

    pub(crate) fn get(&self, key: LimitKey) -> f64 {
        let wanted = self.wanted.get(&key).copied().unwrap_or_default();
        self.bounds.get(&key).map_or(wanted, |(bound, _)| wanted.min(*bound))
    }

    pub(crate) fn bound_by(&self, key: LimitKey) -> Option<&Source> {
        self.bounds.get(&key).filter(|(bound, _)| *bound <= self.get(key)).map(|(_, source)| source)
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "each is usable")]
    pub(crate) fn limits(&self) -> Limits {
        let scaled = |key, unit: f64| (self.get(key) * unit) as u64;
        Limits {
            time: Duration::from_secs_f64(self.get(LimitKey::Seconds)),
            processes: scaled(LimitKey::Processes, 1.0),
            memory_bytes: scaled(LimitKey::MemoryMib, BYTES_PER_MIB),
            written_bytes: scaled(LimitKey::WrittenMib, BYTES_PER_MIB),
            output_bytes: scaled(LimitKey::OutputMib, BYTES_PER_MIB),
            wasm_memory_bytes: scaled(LimitKey::WasmMemoryMib, BYTES_PER_MIB),
            wasm_fuel: scaled(LimitKey::WasmFuelMillions, 1e6),
        }
    }
}
