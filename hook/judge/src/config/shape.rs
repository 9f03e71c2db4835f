//! What a JSON Schema says of one value.

use cudagate_formats::text;
use serde_json::Value;

/// The alternatives that a schema allows for one value, with references followed.
pub struct Shape<'a> {
    options: Vec<&'a Value>,
    root: &'a Value,
}

impl<'a> Shape<'a> {
    pub fn of(schemas: impl IntoIterator<Item = &'a Value>, root: &'a Value) -> Self {
        let (mut pending, mut options): (Vec<_>, _) = (schemas.into_iter().collect(), Vec::new());
        // A policy supplies its own schema, which may refer to itself.
        for _ in 0..256 {
            let Some(schema) = pending.pop() else { break };
            pending.extend(
                schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?)),
            );
            pending.extend(
                ["anyOf", "oneOf", "allOf"]
                    .iter()
                    .filter_map(|key| schema[key].as_array())
                    .flatten(),
            );
            options.push(schema);
        }
        Self { options, root }
    }

    fn values(&self, key: &'static str) -> impl Iterator<Item = &'a Value> {
        let present = self.options.iter().filter_map(move |option| option.get(key));
        present
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
    }

    pub fn child(&self, key: &'static str) -> Self {
        Self::of(self.values(key), self.root)
    }

    pub fn is_only(&self, kind: &str) -> bool {
        let mut kinds = self.values("type").filter(|kind| *kind != "null").peekable();
        kinds.peek().is_some() && kinds.all(|found| found == kind)
    }

    pub fn choices(&self) -> impl Iterator<Item = &'a str> {
        self.values("enum").chain(self.values("const")).filter_map(Value::as_str)
    }

    /// A table with named keys is taken to have no others, unless its schema says that it may.
    pub fn property(&self, key: &str) -> Option<Self> {
        let named: Vec<_> =
            self.values("properties").filter_map(|properties| properties.get(key)).collect();
        if !named.is_empty() {
            return Some(Self::of(named, self.root));
        }
        let open = match self.values("additionalProperties").next() {
            Some(others) => *others != false,
            None => self.values("properties").next().is_none(),
        };
        open.then(|| self.child("additionalProperties"))
    }

    pub fn unknown_key(&self, key: &str) -> String {
        let keys =
            self.values("properties").filter_map(Value::as_object).flat_map(|all| all.keys());
        let keys: Vec<_> = keys.map(String::as_str).collect();
        match text::nearest(key, keys.iter().copied()) {
            Some(nearest) => format!("unknown key `{key}`; did you mean `{nearest}`?"),
            None if keys.is_empty() => format!("unknown key `{key}`; no keys belong here"),
            None => format!("unknown key `{key}`; the keys here are {}", keys.join(", ")),
        }
    }
}
