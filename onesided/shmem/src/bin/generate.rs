//! Writes OpenSHMEM's headers and its C functions into a folder, from the table in `api/functions`.

use std::{collections::BTreeMap, env, fmt::Write, fs, io, path::PathBuf};

const TABLE: &str = include_str!("../../api/functions");
const HEADER: &str = include_str!("../../api/shmem.h.in");
const PROFILING_HEADER: &str = include_str!("../../api/pshmem.h.in");

/// A row of the table of types.
#[derive(Clone, Copy, Default)]
struct Type {
    name: &'static str,
    spelling: &'static str,
    /// The name of the type that it is a `typedef` of, or its own.
    base: &'static str,
    size: &'static str,
    class: &'static str,
}

struct Function {
    result: String,
    name: String,
    parameters: String,
    body: String,
}

/// A function that a type-generic name stands for.
struct Choice {
    function: usize,
    of: Type,
    /// Which argument points to that type.
    position: usize,
}

#[derive(Default)]
struct Api {
    functions: Vec<Function>,
    generics: BTreeMap<String, Vec<Choice>>,
}

/// What an `each` line says of the functions after it.
#[derive(Default)]
struct Family {
    types: Vec<Type>,
    operations: Vec<&'static str>,
    is_generic: bool,
}

impl Api {
    fn parse() -> Self {
        let (mut api, mut family) = (Self::default(), Family::default());
        let mut sets = BTreeMap::<&str, Vec<Type>>::new();
        let mut lines =
            TABLE.lines().filter(|it| !it.is_empty() && !it.starts_with('#')).peekable();
        while let Some(line) = lines.next() {
            let union =
                |names: &str| names.split_whitespace().flat_map(|it| sets[it].clone()).collect();
            let (keyword, rest) = line.split_once(' ').expect("a line has several words");
            let fields = Vec::from_iter(rest.split('|').map(str::trim));
            match (keyword, &fields[..]) {
                ("type", &[name, spelling, base, size, class]) => {
                    let base = if base.is_empty() { name } else { base };
                    sets.insert(name, vec![Type { name, spelling, base, size, class }]);
                }
                ("set", &[name, members]) => _ = sets.insert(name, union(members)),
                ("each" | "generic", [types, operations @ ..]) => {
                    let operations = operations.first().unwrap_or(&"").split(' ').collect();
                    family = Family {
                        types: union(types),
                        operations,
                        is_generic: keyword == "generic",
                    };
                }
                _ => {
                    let mut body = String::new();
                    while let Some(line) = lines.next_if(|it| it.starts_with(' ')) {
                        body = body + line + "\n";
                    }
                    api.expand(line, &body, &family);
                }
            }
        }
        api
    }

    fn expand(&mut self, signature: &str, body: &str, family: &Family) {
        let (start, parameters) = signature.split_once('(').expect("a function has parameters");
        let (result, name) = start.split_at(start.rfind([' ', '*']).expect("it has a type") + 1);
        let parameters = parameters.strip_suffix(')').expect("they end the line");
        let contexts = [["", "", "SHMEM_CTX_DEFAULT"], ["ctx_", "shmem_ctx_t ctx, ", "ctx"]];
        for [prefix, parameter, context] in &contexts[..1 + usize::from(name.contains("{ctx_}"))] {
            for operation in &family.operations {
                for &of in &family.types {
                    let size = if of.size.is_empty() { "sizeof({T})" } else { of.size };
                    let fill = |text: &str| {
                        let text = text.replace("{ctx_}", prefix).replace("{ctx}", parameter);
                        let text = text.replace("{CTX}", context).replace("{S}", size);
                        let text = text
                            .replace("{op}", operation)
                            .replace("{OP}", &operation.to_uppercase());
                        text.replace("{CLASS}", of.class)
                            .replace("{N}", of.name)
                            .replace("{T}", of.spelling)
                    };
                    let (function, listed) =
                        (self.functions.len(), parameters.replace("{ctx}", parameter));
                    if let Some(position) = listed.split(',').position(|it| it.contains("{T} *"))
                        && family.is_generic
                    {
                        let generic = fill(&name.replace("{ctx_}", "").replace("{N}_", ""));
                        let choices = self.generics.entry(generic).or_default();
                        if !choices
                            .iter()
                            .any(|it| it.of.base == of.base && it.position == position)
                        {
                            choices.push(Choice { function, of, position });
                        }
                    }
                    let [result, name, parameters, body] =
                        [result, name, parameters, body].map(fill);
                    self.functions.push(Function { result, name, parameters, body });
                }
            }
        }
    }

    fn declarations(&self, prefix: &str) -> String {
        let declare = |Function { result, name, parameters, .. }: &Function| {
            format!("{result}{prefix}{name}({parameters});\n")
        };
        self.functions.iter().map(declare).collect()
    }

    /// Each has its profiling name, and the standard's name is a weak alias of that.
    fn definitions(&self) -> String {
        let mut text = String::from("#include \"core.h\"\n");
        for Function { result, name, parameters, body } in &self.functions {
            let body = body.replace("CALL", &format!("CALL(\"{name}\")"));
            let _ = write!(text, "\n{result}p{name}({parameters}) {{\n{body}}}\n");
            let _ = writeln!(
                text,
                "__typeof__(p{name}) {name} __attribute__((weak, alias(\"p{name}\")));"
            );
        }
        text
    }

    /// The selection of the functions whose typed pointer is at `position`, without its end.
    fn selection(&self, choices: &[Choice], position: usize) -> String {
        let mut text = format!("_Generic(FARSIDE_SHMEM_ARGUMENT_{position}(__VA_ARGS__, 0, 0)");
        for Choice { function, of, .. } in choices.iter().filter(|it| it.position == position) {
            let (name, of) = (&self.functions[*function].name, of.spelling);
            let _ = write!(
                text,
                ", \\\n    {of} *: {name}, const {of} *: {name}, volatile {of} *: {name}"
            );
        }
        text
    }

    fn generic_macros(&self) -> String {
        let mut text = String::new();
        for (name, choices) in &self.generics {
            let has = |position| choices.iter().any(|it| it.position == position);
            let mut selection = self.selection(choices, usize::from(!has(0)));
            if has(0) && has(1) {
                // It must compile even if the call has no context.
                let with_context = self.selection(choices, 1);
                let _ = write!(selection, ", \\\n  shmem_ctx_t: {with_context}, default: 0)");
            }
            let _ = writeln!(text, "#define {name}(...) {selection})(__VA_ARGS__)");
        }
        text
    }

    fn overloads(&self) -> String {
        let mut text = String::new();
        for (generic, choices) in &self.generics {
            let plain = self.functions.iter().find(|it| it.name == *generic);
            for Function { result, name, parameters, .. } in
                choices.iter().map(|it| &self.functions[it.function])
            {
                let names = parameters.split(',').filter_map(|it| it.rsplit([' ', '*']).next());
                let arguments = Vec::from_iter(names).join(", ");
                if plain.is_none_or(|it| it.parameters != *parameters) {
                    let _ = writeln!(
                        text,
                        "inline {result}{generic}({parameters}) {{ return {name}({arguments}); }}"
                    );
                }
            }
        }
        text
    }
}

fn main() -> io::Result<()> {
    let folder =
        env::args_os().nth(1).ok_or_else(|| io::Error::other("usage: shmem-generate FOLDER"))?;
    let (folder, api) = (PathBuf::from(folder), Api::parse());
    let header = HEADER
        .replace("@DECLARATIONS@\n", &api.declarations(""))
        .replace("@GENERIC_MACROS@\n", &api.generic_macros())
        .replace("@OVERLOADS@\n", &api.overloads());
    fs::write(folder.join("shmem.h"), header)?;
    fs::write(
        folder.join("pshmem.h"),
        PROFILING_HEADER.replace("@DECLARATIONS@\n", &api.declarations("p")),
    )?;
    fs::write(folder.join("functions.c"), api.definitions())
}
