//! Which stage reads which.

use super::document::Document;
use super::stage::{Declared, Role};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Input {
    AllSources,
    Source(usize),
    Transform(usize),
}

/// Sets each stage's input. `stages` are the sources, then the transforms, then the sinks, then the lookups.
pub(super) fn connect(document: &mut Document, stages: &mut [Declared]) {
    let branched = stages.iter().any(|stage| stage.settings.input.is_some());
    let mut readable: Vec<(String, Input)> = Vec::new();
    let mut previous = Input::AllSources;
    let mut transforms = 0;
    for index in 0..stages.len() {
        let is_taken = stages[..index].iter().any(|earlier| earlier.name == stages[index].name);
        let stage = &mut stages[index];
        if is_taken {
            document.fault(&stage.key.child("name"), format!("two stages are named \"{}\"", stage.name));
        }
        stage.input = match stage.settings.input.as_deref() {
            Some("source") => Input::AllSources,
            Some(wanted) => {
                readable.iter().find(|(name, _)| name == wanted).map(|(_, input)| *input).unwrap_or_else(|| {
                    let fault = format!(
                        "input \"{wanted}\" is neither \"source\" nor the name of a source or an earlier transform"
                    );
                    document.fault(&stage.key.child("input"), fault);
                    previous
                })
            }
            None if branched && stage.role == Role::Sink => {
                document
                    .fault(&stage.key, "this sink needs an `input`: once one stage names its input, every sink must");
                previous
            }
            None => previous,
        };
        match stage.role {
            Role::Source => readable.push((stage.name.clone(), Input::Source(index))),
            Role::Transform => {
                previous = Input::Transform(transforms);
                transforms += 1;
                readable.push((stage.name.clone(), previous));
            }
            Role::Sink | Role::Lookup => {}
        }
    }
    for (stage, (_, output)) in stages.iter().zip(&readable) {
        let reads = |input: Input| input == *output || (input == Input::AllSources && stage.role == Role::Source);
        if !stages.iter().any(|reader| matches!(reader.role, Role::Transform | Role::Sink) && reads(reader.input)) {
            document.fault(&stage.key, format!("no stage reads \"{}\": name it as an `input`", stage.name));
        }
    }
}
