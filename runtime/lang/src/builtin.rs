//! The connectors that are part of the language: `clock`, `math` and `state`.
//!
//! A configured connector of the same name takes the place of one. The parser cannot know of that, so it reads every
//! such call both ways, and lint and the engine each choose by the connectors that they have.

/// A connector that is part of the language.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    /// `clock.sleep`
    Clock,
    /// `math.calc`
    Math,
    /// `state.get`, `set`, `add` and `delete`
    State,
}

/// One tool of a [`Builtin`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BuiltinTool {
    /// The name after the dot.
    pub name: &'static str,
    /// What it does.
    pub description: &'static str,
    /// A whole op that calls it.
    pub example: &'static str,
    /// The arguments that it needs.
    pub required: &'static [&'static str],
    /// The other arguments that it takes.
    pub optional: &'static [&'static str],
    /// Whether it changes something, and so needs `approved=` or `# Autonomous: true`.
    pub is_mutation: bool,
}

const CLOCK_TOOLS: &[BuiltinTool] = &[BuiltinTool {
    name: "sleep",
    description: "Waits `for` a duration, or for `ms` milliseconds.",
    example: "$ clock.sleep for=20min",
    required: &[],
    optional: &["for", "ms"],
    is_mutation: false,
}];

const MATH_TOOLS: &[BuiltinTool] = &[BuiltinTool {
    name: "calc",
    description: "Computes a number, or true or false.",
    example: "$ math.calc expr=\"${X} + 0.5\" -> GOAL",
    required: &["expr"],
    optional: &[],
    is_mutation: false,
}];

const STATE_TOOLS: &[BuiltinTool] = &[
    BuiltinTool {
        name: "get",
        description: "Gives the value that is stored under a key, or else the default.",
        example: "$ state.get key=trips default=0 -> TRIPS",
        required: &["key"],
        optional: &["default", "until", "every"],
        is_mutation: false,
    },
    BuiltinTool {
        name: "set",
        description: "Stores a value under a key, and gives that value.",
        example: "$ state.set key=bay value=${BAY}",
        required: &["key", "value"],
        optional: &[],
        is_mutation: true,
    },
    BuiltinTool {
        name: "add",
        description: "Adds to the number under a key, which starts from 0, and gives the new number.",
        example: "$ state.add key=trips by=1 -> TRIPS",
        required: &["key", "by"],
        optional: &[],
        is_mutation: true,
    },
    BuiltinTool {
        name: "delete",
        description: "Removes a key, and gives whether it existed.",
        example: "$ state.delete key=bay",
        required: &["key"],
        optional: &[],
        is_mutation: true,
    },
];

impl Builtin {
    /// All of them.
    pub const ALL: [Self; 3] = [Self::Clock, Self::Math, Self::State];

    /// The one of this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|builtin| builtin.name() == name)
    }

    /// The name before the dot.
    pub fn name(self) -> &'static str {
        match self {
            Self::Clock => "clock",
            Self::Math => "math",
            Self::State => "state",
        }
    }

    /// Its tools.
    pub fn tools(self) -> &'static [BuiltinTool] {
        match self {
            Self::Clock => CLOCK_TOOLS,
            Self::Math => MATH_TOOLS,
            Self::State => STATE_TOOLS,
        }
    }

    /// Its tool of this name.
    pub fn tool(self, name: &str) -> Option<&'static BuiltinTool> {
        self.tools().iter().find(|tool| tool.name == name)
    }
}
