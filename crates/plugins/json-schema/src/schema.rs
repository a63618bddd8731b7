//! JSON Schema 2020-12 and draft 7, with references inside the one document. A keyword that would
//! change the result and is not handled is an error, so nothing passes for valid by omission.

use regex_lite::Regex;
use serde_json::{Map, Value};

const MAX_DEPTH: usize = 256;
const UNSUPPORTED: &[&str] =
    &["$dynamicRef", "$recursiveRef", "unevaluatedItems", "unevaluatedProperties"];

type Faults = Result<Vec<String>, String>;

/// One line for each fault, starting with its JSON pointer. An error is the schema's own fault.
pub fn validate(schema: &Value, value: &Value) -> Faults {
    Place { root: schema, pointer: String::new(), depth: 0 }.check(schema, value)
}

struct Place<'a> {
    root: &'a Value,
    pointer: String,
    depth: usize,
}

impl Place<'_> {
    fn fault(&self, message: impl std::fmt::Display) -> Vec<String> {
        vec![format!("#{}: {message}", self.pointer)]
    }

    fn require(&self, holds: bool, message: impl std::fmt::Display) -> Faults {
        Ok(if holds { Vec::new() } else { self.fault(message) })
    }

    fn check_child(&self, key: impl ToString, schema: &Value, value: &Value) -> Faults {
        let pointer =
            format!("{}/{}", self.pointer, key.to_string().replace('~', "~0").replace('/', "~1"));
        Place { pointer, ..*self }.check(schema, value)
    }

    fn check(&self, schema: &Value, value: &Value) -> Faults {
        let place = Place { pointer: self.pointer.clone(), depth: self.depth + 1, root: self.root };
        match schema {
            _ if self.depth > MAX_DEPTH => Err(format!("schemas nest deeper than {MAX_DEPTH}")),
            Value::Bool(allowed) => self.require(*allowed, "is not allowed"),
            Value::Object(keywords) => all(keywords
                .iter()
                .map(|(name, argument)| place.keyword(name, argument, keywords, value))),
            _ => Err("a schema must be an object or a boolean".into()),
        }
    }

    fn keyword(
        &self,
        name: &str,
        argument: &Value,
        siblings: &Map<String, Value>,
        value: &Value,
    ) -> Faults {
        let list = || argument.as_array().ok_or_else(|| format!("`{name}` must be a list"));
        let passes = |schema: &Value| self.check(schema, value).map(|faults| faults.is_empty());
        let passing = || {
            list()?
                .iter()
                .try_fold(0, |count, schema| Ok::<_, String>(count + usize::from(passes(schema)?)))
        };
        match (name, value) {
            _ if UNSUPPORTED.contains(&name) || (name == "$id" && self.depth > 1) => {
                Err(format!("`{name}` is not supported here"))
            }
            ("$ref", _) => {
                let target = argument
                    .as_str()
                    .and_then(|reference| self.root.pointer(reference.strip_prefix('#')?));
                self.check(
                    target
                        .ok_or_else(|| format!("{argument} is not a pointer into this schema"))?,
                    value,
                )
            }
            ("type", _) => {
                let types =
                    argument.as_array().map_or(std::slice::from_ref(argument), Vec::as_slice);
                let fits = types
                    .iter()
                    .map(|name| has_type(value, name))
                    .collect::<Result<Vec<_>, _>>()?;
                self.require(fits.contains(&true), format_args!("must be of type {argument}"))
            }
            ("const", _) => self.require(same(argument, value), format_args!("must be {argument}")),
            ("enum", _) => self.require(
                list()?.iter().any(|choice| same(choice, value)),
                format_args!("must be one of {argument}"),
            ),
            ("allOf", _) => all(list()?.iter().map(|schema| self.check(schema, value))),
            ("anyOf", _) => self.require(passing()? > 0, "matches none of anyOf"),
            ("oneOf", _) => self.require(passing()? == 1, "must match exactly one of oneOf"),
            ("not", _) => self.require(!passes(argument)?, "matches the schema under not"),
            ("if", _) => siblings
                .get(if passes(argument)? { "then" } else { "else" })
                .map_or(Ok(Vec::new()), |schema| self.check(schema, value)),
            (_, Value::Number(number)) => {
                self.number(name, argument, number.as_f64().unwrap_or_default())
            }
            ("pattern", Value::String(text)) => self.require(
                matches(argument.as_str().ok_or("`pattern` must be text")?, text)?,
                format_args!("must match {argument}"),
            ),
            (_, Value::String(text)) => self.count(name, "Length", argument, text.chars().count()),
            (_, Value::Array(items)) => self.array(name, argument, siblings, items),
            (_, Value::Object(members)) => self.object(name, argument, siblings, members, value),
            _ => Ok(Vec::new()),
        }
    }

    fn number(&self, name: &str, argument: &Value, number: f64) -> Faults {
        let bound = || argument.as_f64().ok_or_else(|| format!("`{name}` must be a number"));
        let (holds, relation) = match name {
            "minimum" => (number >= bound()?, "at least"),
            "maximum" => (number <= bound()?, "at most"),
            "exclusiveMinimum" => (number > bound()?, "above"),
            "exclusiveMaximum" => (number < bound()?, "below"),
            "multipleOf" => {
                // Decimal fractions such as 0.01 have no exact binary form.
                let quotient = number / bound()?;
                (
                    (quotient - quotient.round()).abs() <= 4.0 * f64::EPSILON * quotient.abs(),
                    "a multiple of",
                )
            }
            _ => return Ok(Vec::new()),
        };
        self.require(holds, format_args!("must be {relation} {argument}"))
    }

    /// `minLength`, `maxItems` and the like.
    fn count(&self, name: &str, unit: &str, argument: &Value, count: usize) -> Faults {
        let bound = || argument.as_f64().ok_or_else(|| format!("`{name}` must be a number"));
        let holds = match name.strip_suffix(unit) {
            Some("min") => count as f64 >= bound()?,
            Some("max") => count as f64 <= bound()?,
            _ => true,
        };
        self.require(holds, format_args!("has {count}, and {name} is {argument}"))
    }

    fn array(
        &self,
        name: &str,
        argument: &Value,
        siblings: &Map<String, Value>,
        items: &[Value],
    ) -> Faults {
        let tuple = |key| siblings.get(key).and_then(Value::as_array).map(Vec::len);
        let each_from = |start: usize| {
            all(items
                .iter()
                .enumerate()
                .skip(start)
                .map(|(index, item)| self.check_child(index, argument, item)))
        };
        match (name, argument) {
            ("prefixItems" | "items", Value::Array(schemas)) => all(schemas
                .iter()
                .zip(items)
                .enumerate()
                .map(|(index, (schema, item))| self.check_child(index, schema, item))),
            ("items", _) => each_from(tuple("prefixItems").unwrap_or(0)),
            ("additionalItems", _) => each_from(tuple("items").unwrap_or(items.len())),
            ("uniqueItems", Value::Bool(true)) => {
                let distinct: std::collections::BTreeSet<_> =
                    items.iter().map(|item| canonical(item).to_string()).collect();
                self.require(distinct.len() == items.len(), "has repeated items")
            }
            ("contains", _) => {
                let found = items
                    .iter()
                    .map(|item| self.check(argument, item))
                    .collect::<Result<Vec<_>, _>>()?
                    .iter()
                    .filter(|faults| faults.is_empty())
                    .count();
                let bounds = [("minContains", Some(&Value::from(1))), ("maxContains", None)]
                    .map(|(name, default)| Some((name, siblings.get(name).or(default)?.clone())));
                all(bounds
                    .iter()
                    .flatten()
                    .map(|(name, bound)| self.count(name, "Contains", bound, found)))
            }
            _ => self.count(name, "Items", argument, items.len()),
        }
    }

    fn object(
        &self,
        name: &str,
        argument: &Value,
        siblings: &Map<String, Value>,
        members: &Map<String, Value>,
        whole: &Value,
    ) -> Faults {
        let entries = || argument.as_object().ok_or_else(|| format!("`{name}` must be an object"));
        let require_keys = |keys: &Value| {
            let keys = keys.as_array().ok_or_else(|| format!("`{name}` must list names"))?;
            all(keys.iter().map(|key| {
                self.require(
                    key.as_str().is_some_and(|key| members.contains_key(key)),
                    format_args!("lacks the property {key}"),
                )
            }))
        };
        match name {
            "required" => require_keys(argument),
            "properties" => all(entries()?.iter().filter_map(|(key, schema)| {
                Some(self.check_child(key, schema, members.get(key)?))
            })),
            "propertyNames" => {
                all(members.keys().map(|key| self.check_child(key, argument, &key.as_str().into())))
            }
            "patternProperties" => {
                let pairs = entries()?
                    .iter()
                    .flat_map(|entry| members.iter().map(move |member| (entry, member)));
                all(pairs.map(|((pattern, schema), (key, value))| {
                    if matches(pattern, key)? {
                        self.check_child(key, schema, value)
                    } else {
                        Ok(Vec::new())
                    }
                }))
            }
            "additionalProperties" => all(members.iter().map(|(key, value)| {
                let patterns = siblings
                    .get("patternProperties")
                    .and_then(Value::as_object)
                    .into_iter()
                    .flat_map(Map::keys);
                let is_matched = patterns
                    .map(|pattern| matches(pattern, key))
                    .collect::<Result<Vec<_>, _>>()?
                    .contains(&true);
                let is_listed =
                    siblings.get("properties").is_some_and(|listed| listed.get(key).is_some());
                if is_listed || is_matched {
                    Ok(Vec::new())
                } else {
                    self.check_child(key, argument, value)
                }
            })),
            "dependencies" | "dependentRequired" | "dependentSchemas" => {
                let present = entries()?.iter().filter(|(key, _)| members.contains_key(*key));
                all(present.map(|(_, needs)| {
                    if needs.is_array() { require_keys(needs) } else { self.check(needs, whole) }
                }))
            }
            _ => self.count(name, "Properties", argument, members.len()),
        }
    }
}

fn all(checks: impl Iterator<Item = Faults>) -> Faults {
    checks.collect::<Result<Vec<_>, _>>().map(|faults| faults.concat())
}

fn matches(pattern: &str, text: &str) -> Result<bool, String> {
    thread_local!(static COMPILED: std::cell::RefCell<std::collections::BTreeMap<String, Result<Regex, String>>> = const { std::cell::RefCell::new(std::collections::BTreeMap::new()) });
    COMPILED.with_borrow_mut(|compiled| {
        let regex = compiled.entry(pattern.to_owned()).or_insert_with(|| {
            Regex::new(pattern).map_err(|error| format!("the pattern {pattern}: {error}"))
        });
        regex.as_ref().map(|regex| regex.is_match(text)).map_err(Clone::clone)
    })
}

fn has_type(value: &Value, name: &Value) -> Result<bool, String> {
    Ok(match name.as_str() {
        Some("null") => value.is_null(),
        Some("boolean") => value.is_boolean(),
        Some("object") => value.is_object(),
        Some("array") => value.is_array(),
        Some("string") => value.is_string(),
        Some("number") => value.is_number(),
        Some("integer") => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        _ => return Err(format!("{name} is not a type")),
    })
}

fn same(a: &Value, b: &Value) -> bool {
    canonical(a) == canonical(b)
}

/// JSON makes no difference between 1 and 1.0.
fn canonical(value: &Value) -> Value {
    match value {
        Value::Number(number) => number
            .as_f64()
            .filter(|float| number.is_f64() && float.fract() == 0.0 && float.abs() < 9e15)
            .map_or(value.clone(), |float| (float as i64).into()),
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, member)| (key.clone(), canonical(member))).collect()
        }
        _ => value.clone(),
    }
}
