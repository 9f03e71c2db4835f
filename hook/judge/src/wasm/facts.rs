//! The input as policies read it: written once for all of them, and handed out whole or in parts.

use cudagate_sdk::{Earlier, Input};
use serde::Deserialize;
use serde_json::value::RawValue;
use std::ops::Range;
use std::rc::Rc;

#[derive(Clone)]
pub struct Facts {
    json: Rc<str>,
    /// Where the values of the image's long lists are, in the order of [`ImageFields`].
    lists: [Range<usize>; 4],
    earlier: Range<usize>,
    /// What stands for `earlier`, the only field that changes from policy to policy.
    decided: String,
}

#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    image: ImageFields<'a>,
    earlier: &'a RawValue,
}

#[derive(Deserialize)]
struct ImageFields<'a> {
    #[serde(borrow)]
    python: &'a RawValue,
    toolkit: &'a RawValue,
    components: &'a RawValue,
    packages: &'a RawValue,
}

impl Facts {
    pub fn new(input: &Input) -> Self {
        let json: Rc<str> = serde_json::to_string(input).expect("facts serialise").into();
        let Fields { image, earlier } = serde_json::from_str(&json).expect("it was just written");
        let [lists @ .., earlier] =
            [image.python, image.toolkit, image.components, image.packages, earlier].map(|value| {
                let start = value.get().as_ptr().addr() - json.as_ptr().addr();
                start..start + value.get().len()
            });
        Self { decided: json[earlier.clone()].to_owned(), json, lists, earlier }
    }

    pub fn after(&self, earlier: &Earlier) -> Self {
        Self {
            decided: serde_json::to_string(earlier).expect("decisions serialise"),
            ..self.clone()
        }
    }

    pub fn list(&self, index: usize) -> &str {
        &self.json[self.lists[index].clone()]
    }

    /// In pieces, so that asking for the length again and again copies nothing.
    pub fn whole(&self) -> [&str; 3] {
        [&self.json[..self.earlier.start], &self.decided, &self.json[self.earlier.end..]]
    }

    pub fn brief(&self) -> Vec<&str> {
        let (mut pieces, mut from) = (Vec::new(), 0);
        for (place, text) in
            self.lists.iter().map(|list| (list, "[]")).chain([(&self.earlier, &*self.decided)])
        {
            pieces.extend([&self.json[from..place.start], text]);
            from = place.end;
        }
        pieces.push(&self.json[from..]);
        pieces
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cudagate_sdk::{Finding, PythonEnv, ToolkitDir};
    use serde_json::from_str;

    #[test]
    fn the_parts_make_up_the_whole() {
        let mut input = Input::default();
        input.container.env.insert("python".into(), r#""toolkit":[],"earlier":{}"#.into());
        input.image.python.push(PythonEnv { prefix: "/é".into(), ..PythonEnv::default() });
        input.image.toolkit.push(ToolkitDir::default());
        input.image.components.push(Default::default());
        let earlier = Earlier { findings: vec![Finding::warn("a", "b")], actions: Vec::new() };
        let facts = Facts::new(&input).after(&earlier);
        input.earlier = earlier;
        assert_eq!(from_str::<Input>(&facts.whole().concat()).unwrap(), input);

        let mut joined: Input = from_str(&facts.brief().concat()).unwrap();
        assert!(joined.image.python.is_empty() && joined.image.toolkit.is_empty());
        joined.image.python = from_str(facts.list(0)).unwrap();
        joined.image.toolkit = from_str(facts.list(1)).unwrap();
        joined.image.components = from_str(facts.list(2)).unwrap();
        assert_eq!(joined, input);
    }
}
