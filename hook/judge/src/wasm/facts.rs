//! The input as policies read it: written once for all of them, and handed out whole or in parts.

use cudagate_sdk::{Earlier, Input};
use serde::Deserialize;
use serde_json::value::RawValue;
use std::ops::Range;
use std::rc::Rc;

#[derive(Clone)]
pub struct Facts {
    json: Rc<str>,
    /// Where these fields' values are. They come in this order.
    python: Range<usize>,
    toolkit: Range<usize>,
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
}

impl Facts {
    pub fn new(input: &Input) -> Self {
        let json: Rc<str> = serde_json::to_string(input).expect("facts serialise").into();
        let Fields { image, earlier } = serde_json::from_str(&json).expect("it was just written");
        let [python, toolkit, earlier] = [image.python, image.toolkit, earlier].map(|value| {
            let start = value.get().as_ptr().addr() - json.as_ptr().addr();
            start..start + value.get().len()
        });
        Self { decided: json[earlier.clone()].to_owned(), json, python, toolkit, earlier }
    }

    pub fn after(&self, earlier: &Earlier) -> Self {
        Self {
            decided: serde_json::to_string(earlier).expect("decisions serialise"),
            ..self.clone()
        }
    }

    pub fn python(&self) -> &str {
        &self.json[self.python.clone()]
    }

    pub fn toolkit(&self) -> &str {
        &self.json[self.toolkit.clone()]
    }

    /// In pieces, so that asking for the length again and again copies nothing.
    pub fn whole(&self) -> [&str; 7] {
        self.around(self.python(), self.toolkit())
    }

    pub fn brief(&self) -> [&str; 7] {
        self.around("[]", "[]")
    }

    fn around<'a>(&'a self, python: &'a str, toolkit: &'a str) -> [&'a str; 7] {
        [
            &self.json[..self.python.start],
            python,
            &self.json[self.python.end..self.toolkit.start],
            toolkit,
            &self.json[self.toolkit.end..self.earlier.start],
            &self.decided,
            &self.json[self.earlier.end..],
        ]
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
        let earlier = Earlier { findings: vec![Finding::warn("a", "b")], actions: Vec::new() };
        let facts = Facts::new(&input).after(&earlier);
        input.earlier = earlier;
        assert_eq!(from_str::<Input>(&facts.whole().concat()).unwrap(), input);

        let mut joined: Input = from_str(&facts.brief().concat()).unwrap();
        assert!(joined.image.python.is_empty() && joined.image.toolkit.is_empty());
        joined.image.python = from_str(facts.python()).unwrap();
        joined.image.toolkit = from_str(facts.toolkit()).unwrap();
        assert_eq!(joined, input);
    }
}
