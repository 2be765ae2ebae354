//! What the interlocks need to know of the commands that an actuator has had since it was last at rest.

use crate::{CommandSpec, InterlockSet};

/// A resumable command replaces the last one of the same tool, once the device has answered it. Any other may be for
/// another axis, or be added to a queue, so what came before it is taken to go on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Motion {
    pub(super) tool: usize,
    /// The interlocks that allow what other tools have left going.
    pub(super) earlier_tools: InterlockSet,
    /// Those that allow each command of `tool` that the device may be carrying out.
    pub(super) this_tool: InterlockSet,
    /// Those that allow the last command.
    pub(super) last_command: InterlockSet,
    /// Whether the last command may be sent again.
    pub(super) is_resumable: bool,
}

impl Motion {
    pub(super) const AT_REST: Self = Self {
        tool: 0,
        earlier_tools: InterlockSet::ALL,
        this_tool: InterlockSet::ALL,
        last_command: InterlockSet::ALL,
        is_resumable: false,
    };

    pub(super) fn add(&mut self, command: &CommandSpec) {
        if command.tool != self.tool {
            *self = Self { tool: command.tool, earlier_tools: self.allowed_by(), ..Self::AT_REST };
        }
        self.this_tool = self.this_tool.intersection(command.allowed_by);
        (self.last_command, self.is_resumable) = (command.allowed_by, command.is_resumable);
    }

    pub(super) fn answered(&mut self) {
        if self.is_resumable {
            self.this_tool = self.last_command;
        }
    }

    /// The interlocks whose trips leave this motion alone.
    pub(super) fn allowed_by(&self) -> InterlockSet {
        self.earlier_tools.intersection(self.this_tool)
    }
}
