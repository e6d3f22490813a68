# The editor targets. Included by the top-level Makefile, which defines VENV, LIBRARIES and PYTHON.

CLIENT := vscode-client
VSIX := dist/gradsight.vsix
NODE_MODULES := $(CLIENT)/node_modules/.package-lock.json

.PHONY: tsc vsix e2e

$(NODE_MODULES): $(CLIENT)/package-lock.json
	cd $(CLIENT) && npm ci --ignore-scripts --no-audit --no-fund

## Type-check the extension, check its formatting and run its unit tests
tsc: $(NODE_MODULES)
	cd $(CLIENT) && npm run --silent check

## Build dist/gradsight.vsix, with the server and its pure-Python dependencies inside
vsix: $(NODE_MODULES) $(VENV)/runtime
	$(PYTHON) $(CLIENT)/scripts/bundle_server.py
	mkdir -p dist
	cd $(CLIENT) && npm run --silent package -- --out ../$(VSIX)

## Drive the built extension in code-server, and the server in Neovim (.ci/install-editors installs both)
e2e: vsix $(VENV)/development $(LIBRARIES)/done
	cd $(CLIENT) && GRADSIGHT_VENV="$(abspath $(VENV))" GRADSIGHT_VSIX="$(abspath $(VSIX))" \
		GRADSIGHT_LIBRARIES="$(abspath $(LIBRARIES))" npm run --silent e2e
