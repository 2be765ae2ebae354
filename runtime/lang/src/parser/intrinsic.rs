//! The built-in ops, written `verb(name=value, ...)`.

use super::call::{Arguments, unclosed_bracket, unnamed_argument, with_trailers};
use super::scan::{Kind, skip_blanks, split_commas, take_group, take_key, tokens, without_comment};
use super::source::{Fault, MALFORMED_CALL, Source};
use super::statement::plain_op;
use super::template::Templates;
use super::value::check_strings;
use crate::diagnostic::{listed, quoted, suggestion};
use crate::syntax::{Notify, Op, OpKind, Shell, Spanned, Template};

/// Each verb and its own arguments. All also take `timeout=` and `approved=`.
pub(crate) const VERBS: [(&str, &[&str]); 7] = [
    ("emit", &["text"]),
    ("execute_skill", &["name", "inputs"]),
    ("file_read", &["path", "encoding"]),
    ("file_write", &["path", "content"]),
    ("inline", &["skill"]),
    ("notify", &["agent", "message", "connectors", "event_type", "correlation_id"]),
    ("shell", &["command", "argv", "unsafe"]),
];

/// Reads `statement`, which is `verb` and then `rest`, from its opening parenthesis on.
pub(super) fn intrinsic(source: Source<'_>, statement: &str, verb: &str, rest: &str) -> Result<Op, Fault> {
    let Some((inside, trailers)) = take_group(rest) else {
        check_strings(source, rest)?;
        return Err(unclosed_bracket(source, &rest[..1]));
    };
    check_strings(source, inside)?;
    let mut arguments = arguments(source, inside)?;
    let Some((_, names)) = VERBS.iter().find(|(known, _)| *known == verb) else {
        let verbs = VERBS.map(|(known, _)| known);
        let cure = suggestion(verb, verbs).unwrap_or_else(|| {
            format!(
                "call a connector's tool as `$ connector.tool name=value`; built in are {}",
                listed(verbs)
            )
        });
        return Err(source.fault(verb, format!("there is no built-in op {}", quoted(verb)), cure));
    };
    let approved =
        arguments.take_text("approved").is_some_and(|reason| !matches!(&*reason.text, "" | "false"));
    let timeout = arguments.take_timeout()?;
    let kind = if verb == "execute_skill" {
        arguments.into_execute_skill(source, verb)?
    } else {
        check_names(verb, names, &arguments)?;
        Builder { source, verb, arguments }.build()?
    };
    let body = body(source, &kind).unwrap_or_else(|| statement.replace("\r\n", "\n"));
    let op =
        with_trailers(source, Op { approved, timeout, body, ..plain_op(source, statement, kind) }, trailers)?;
    if let (OpKind::Emit(_), Some(binding)) = (&op.kind, &op.binding) {
        let cure = "drop the arrow, or bind the text with `$set`";
        return Err(Fault::new(Some(binding.span), "`emit` has no result to bind", cure));
    }
    Ok(op)
}

fn arguments(source: Source<'_>, inside: &str) -> Result<Arguments, Fault> {
    let mut arguments = Arguments::default();
    for piece in split_commas(inside, |_, _| true) {
        let piece = without_comment(skip_blanks(piece).trim_end());
        if piece.is_empty() {
            continue;
        }
        let (name, raw) = take_key(piece).ok_or_else(|| unnamed_argument(source, piece))?;
        let raw = raw.trim_start();
        if let Some(next) = run_on(raw) {
            let message = format!("{} runs on into the value of {}", quoted(next), quoted(name));
            let cure = "put a comma between arguments, and write a quote inside a string as \\\"";
            return Err(source.fault(next, message, cure).under(MALFORMED_CALL));
        }
        arguments.push(source, name, raw)?;
    }
    Ok(arguments)
}

/// What follows a value where a comma seems to be missing.
fn run_on(raw: &str) -> Option<&str> {
    let first = tokens(raw).next()?;
    let mut ends = tokens(raw).filter(|token| token.depth == 0).map(|token| &raw[token.end..]);
    let rest = match first.kind {
        Kind::String => ends.next()?,
        Kind::Character('[' | '{') => ends.nth(1).filter(|rest| take_key(rest.trim_start()).is_some())?,
        _ => return None,
    };
    rest.starts_with(char::is_whitespace).then(|| rest.trim_start())
}

fn check_names(verb: &str, names: &[&str], arguments: &Arguments) -> Result<(), Fault> {
    let mut given = arguments.remaining().iter().map(|argument| &argument.name);
    let Some(unknown) = given.find(|name| !names.contains(&name.value.as_str())) else { return Ok(()) };
    let known = || names.iter().copied().chain(["timeout", "approved"]);
    let cure = suggestion(&unknown.value, known()).unwrap_or_else(|| format!("it takes {}", listed(known())));
    Err(Fault::new(Some(unknown.span), format!("`{verb}` has no argument {}", quoted(&unknown.value)), cure))
}

/// What a trace shows of the op, where that is not the statement itself.
fn body(source: Source<'_>, kind: &OpKind) -> Option<String> {
    match kind {
        OpKind::Emit(text) | OpKind::Shell(Shell::Command(text) | Shell::Unsafe(text)) => {
            Some(text.text.clone())
        }
        OpKind::Shell(Shell::Argv(words)) => {
            Some(words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" "))
        }
        OpKind::ExecuteSkill { name, inputs, arguments } => {
            let named = arguments.iter().map(|argument| (argument.name.value.as_str(), &argument.value));
            let rest = inputs.iter().map(|inputs| ("inputs", inputs)).chain(named);
            let rest =
                rest.map(|(key, value)| format!(" {key}={}", &source.text[value.template.span.range()]));
            Some(format!("execute_skill skill_name=\"{}\"{}", name.text, rest.collect::<String>()))
        }
        _ => None,
    }
}

struct Builder<'a> {
    source: Source<'a>,
    verb: &'a str,
    arguments: Arguments,
}

impl<'a> Builder<'a> {
    fn build(mut self) -> Result<OpKind, Fault> {
        Ok(match self.verb {
            "emit" => OpKind::Emit(self.optional("text").unwrap_or_default()),
            "file_read" => {
                OpKind::FileRead { path: self.required("path")?, encoding: self.optional("encoding") }
            }
            "file_write" => {
                OpKind::FileWrite { path: self.required("path")?, content: self.required("content")? }
            }
            "inline" => {
                let skill = self.required("skill")?;
                OpKind::Inline(Spanned { value: skill.text, span: skill.span })
            }
            "notify" => OpKind::Notify(Box::new(Notify {
                agent: self.required("agent")?,
                message: self.optional("message"),
                connectors: self
                    .optional("connectors")
                    .map(|list| strings("connectors", &list))
                    .transpose()?,
                event_type: self.optional("event_type"),
                correlation_id: self.optional("correlation_id"),
            })),
            _ => OpKind::Shell(self.shell()?),
        })
    }

    fn shell(&mut self) -> Result<Shell, Fault> {
        let through_bash = match self.optional("unsafe") {
            Some(flag) => flag.text.parse().map_err(|_| {
                Fault::new(Some(flag.span), "`unsafe=` is neither `true` nor `false`", "write `unsafe=true`")
            })?,
            None => false,
        };
        let Some(argv) = self.optional("argv") else {
            let command = self.required("command")?;
            return Ok(if through_bash {
                Shell::Unsafe(self.templates(&command).parse_for_bash(command.text))
            } else {
                Shell::Command(command)
            });
        };
        let refuse = |message, cure| Err(Fault::new(Some(argv.span), message, cure));
        if self.optional("command").is_some() {
            return refuse("`shell` has both `argv=` and `command=`", "keep one of the two");
        }
        if through_bash {
            return refuse("`argv=` never goes through bash", "drop `unsafe=true`, or use `command=`");
        }
        let words = strings("argv", &argv)?;
        if words.is_empty() {
            return refuse("`argv=` is empty", "start it with the program: `argv=[\"echo\", \"hello\"]`");
        }
        let mut templates = self.templates(&argv);
        Ok(Shell::Argv(words.into_iter().map(|word| templates.parse(word)).collect()))
    }

    fn templates(&self, value: &Template) -> Templates<'a> {
        Templates::new(self.source, &self.source.text[value.span.range()])
    }

    fn optional(&mut self, name: &str) -> Option<Template> {
        self.arguments.take_text(name)
    }

    fn required(&mut self, name: &str) -> Result<Template, Fault> {
        self.optional(name).ok_or_else(|| {
            self.source.fault(
                self.verb,
                format!("`{}` needs `{name}=`", self.verb),
                format!("add `{name}=\"...\"`"),
            )
        })
    }
}

fn strings(name: &str, list: &Template) -> Result<Vec<String>, Fault> {
    serde_json::from_str(&list.text).map_err(|_| {
        let cure = format!("write `{name}=[\"a\", \"b\"]`: straight double quotes, and no comma at the end");
        Fault::new(Some(list.span), format!("`{name}=` is not a JSON list of strings"), cure)
    })
}
