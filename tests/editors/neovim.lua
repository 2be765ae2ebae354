-- Lets a test act as Neovim's user. Each line of input is `[action, arguments...]`, and gets one line of JSON.

local TIMEOUT_MS = 30000
local actions, client, exit_code = {}, nil, nil
-- How many times each buffer's findings have been published, by URI.
local publications = {}

function actions.start(program)
  client = vim.lsp.start_client({
    cmd = { program, "lsp" },
    flags = { debounce_text_changes = 0 },
    on_exit = function(code) exit_code = code end,
    handlers = {
      ["textDocument/publishDiagnostics"] = function(error, result, ...)
        vim.lsp.diagnostic.on_publish_diagnostics(error, result, ...)
        publications[result.uri] = (publications[result.uri] or 0) + 1
      end,
    },
  })
  assert(vim.wait(TIMEOUT_MS, function() return vim.lsp.get_client_by_id(client).initialized end))
end

function actions.open(path, filetype)
  vim.cmd("hide edit " .. vim.fn.fnameescape(path))
  vim.bo.filetype = filetype
  assert(vim.lsp.buf_attach_client(0, client))
end

function actions.set_line(number, text)
  vim.api.nvim_buf_set_lines(0, number - 1, number, true, { text })
end

-- What Neovim underlines, or null until the server has spoken.
function actions.findings()
  vim.wait(10)
  if not publications[vim.uri_from_bufnr(0)] then return vim.NIL end
  local found = {}
  for _, it in ipairs(vim.diagnostic.get(0)) do
    local marked = vim.fn.getline(it.lnum + 1):sub(it.col + 1, it.end_col)
    local rule = it.code or it.user_data.lsp.code
    table.insert(found, { rule = rule, severity = it.severity, line = it.lnum + 1, marked = marked, message = it.message })
  end
  return { list = found }
end

-- Sends a request with the cursor just after the first `text` in the buffer.
function actions.request(method, text)
  vim.o.virtualedit = "onemore"
  for number, line in ipairs(vim.api.nvim_buf_get_lines(0, 0, -1, true)) do
    local _, last = line:find(text, 1, true)
    if last then
      vim.api.nvim_win_set_cursor(0, { number, last })
      local parameters = vim.lsp.util.make_position_params(0, "utf-16")
      local answer = assert(vim.lsp.buf_request_sync(0, method, parameters, TIMEOUT_MS))[client]
      return answer and answer.result or vim.NIL
    end
  end
  error("the buffer lacks " .. text)
end

-- Accepts a completion, and gives the line that results.
function actions.accept(item)
  vim.lsp.util.apply_text_edits({ item.textEdit }, vim.api.nvim_get_current_buf(), "utf-16")
  return vim.fn.getline(item.textEdit.range.start.line + 1)
end

function actions.server_id()
  return vim.api.nvim_get_proc_children(vim.fn.getpid())[1]
end

function actions.stop()
  vim.lsp.stop_client(client)
  assert(vim.wait(TIMEOUT_MS, function() return exit_code ~= nil end))
  return exit_code
end

for line in io.lines() do
  local call = vim.fn.json_decode(line)
  local succeeded, value = pcall(actions[call[1]], unpack(call, 2))
  io.write(vim.fn.json_encode({ [succeeded and "result" or "error"] = value == nil and vim.NIL or value }), "\n")
  io.flush()
end
vim.cmd("quitall!")
