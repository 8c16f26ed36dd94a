//! Reading an experiment's own keys, and passing the others on to a readout's parser. Serde's `flatten` would do that
//! too, but would let an unknown key through and lose each error's line.

use std::fmt;

use lantern_base::names::Target;
use serde::de::value::{self, MapAccessDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::spec::{Arms, Spec};
use crate::headline::Statistic;
use crate::kinds::readout;

const OWN: [&str; 4] = ["flag", "arms", "repeats", "statistic"];

impl<'de> Deserialize<'de> for Spec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Table)
    }
}

struct Table;

impl<'de> Visitor<'de> for Table {
    type Value = Spec;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Spec, A::Error> {
        let mut sieve = Sieve { entries, flag: None, arms: None, repeats: None, statistic: Statistic::Paired };
        let readout = readout::Spec::deserialize(MapAccessDeserializer::new(&mut sieve))?;
        Ok(Spec {
            flag: sieve.flag.ok_or_else(|| Error::missing_field("flag"))?,
            arms: sieve.arms.ok_or_else(|| Error::missing_field("arms"))?,
            repeats: sieve.repeats,
            readout: readout::Spec { statistic: sieve.statistic, ..readout },
        })
    }
}

/// The table without the experiment's own keys, whose values it keeps.
struct Sieve<A> {
    entries: A,
    flag: Option<Target>,
    arms: Option<Arms>,
    repeats: Option<u32>,
    statistic: Statistic,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Sieve<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, mut seed: K) -> Result<Option<K::Value>, A::Error> {
        loop {
            let (key, unused) = match self.entries.next_key_seed(Sorter(seed))? {
                None => return Ok(None),
                Some(Sorted::Other(key)) => return Ok(Some(key)),
                Some(Sorted::Own(key, unused)) => (key, unused),
            };
            seed = unused;
            match key.as_str() {
                "flag" => self.flag = Some(self.entries.next_value()?),
                "arms" => self.arms = Some(self.entries.next_value()?),
                "repeats" => self.repeats = Some(self.entries.next_value()?),
                _ => self.statistic = self.entries.next_value()?,
            }
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.entries.next_value_seed(seed)
    }
}

/// Reads a key while the parser still knows its line.
struct Sorter<K>(K);

enum Sorted<K, V> {
    Own(String, K),
    Other(V),
}

impl<'de, K: DeserializeSeed<'de>> DeserializeSeed<'de> for Sorter<K> {
    type Value = Sorted<K, K::Value>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        let key = String::deserialize(deserializer)?;
        if OWN.contains(&key.as_str()) {
            return Ok(Sorted::Own(key, self.0));
        }
        // The error lists the known keys, of which the nearest is suggested.
        let other = self.0.deserialize(StrDeserializer::<value::Error>::new(&key));
        other.map(Sorted::Other).map_err(|unknown| Error::custom(format!("{unknown}, `{}`", OWN.join("`, `"))))
    }
}
