-- Runs in the test project, after the configuration that docs/editors.md gives.

local function wait_for(what, condition)
  assert(vim.wait(120000, condition, 50), "timed out waiting for " .. what)
end

vim.cmd("filetype on")
vim.cmd.edit("saliency.py")
-- Neovim counts columns in UTF-8 bytes.
vim.api.nvim_buf_set_lines(0, 10, 11, true, { 'größe, saliency = "🔥", normalised.grad.abs()' })
local column = vim.fn.getline(11):find("normalised") - 1

wait_for("the diagnostic", function() return #vim.diagnostic.get(0) == 1 and vim.diagnostic.get(0)[1].col == column end)
assert(vim.diagnostic.get(0)[1].code == "grad-of-non-leaf")
local client = vim.lsp.get_clients({ name = "gradsight" })[1]
assert(client.offset_encoding == "utf-8")

vim.api.nvim_win_set_cursor(0, { 11, column })
local hover = client:request_sync("textDocument/hover", vim.lsp.util.make_position_params(0, "utf-8"), 120000, 0)
assert(hover.result.contents.value:find("DivBackward0"), vim.inspect(hover))

wait_for("the inlay hints", function() return #vim.lsp.inlay_hint.get({ bufnr = 0 }) >= 2 end)
wait_for("the lens", function() return #vim.lsp.codelens.get({ bufnr = 0 }) == 1 end)

vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.isPreferred end })
wait_for("the fix", function() return vim.fn.search("^normalised.retain_grad()$", "nw") > 0 end)
wait_for("the diagnostic to go", function() return #vim.diagnostic.get(0) == 0 end)

client:stop()
wait_for("the server to exit", function() return vim.lsp.get_client_by_id(client.id) == nil end)
io.stdout:write("done\n")
