// Bundles the extension and its panel into dist/, with the licences of what they include.
// With --tests, bundles the tests into out/ instead.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const node = { bundle: true, platform: "node", target: "node20", logLevel: "warning" };

function notices(results) {
  const inputs = results.flatMap((result) => Object.keys(result.metafile.inputs));
  const packages = new Set(
    inputs.flatMap((input) => input.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []),
  );
  return [...packages]
    .sort()
    .map((folder) => {
      const { name, version, license } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
      const file = readdirSync(folder).find((entry) => /^licen[cs]e/i.test(entry));
      return `${name} ${version}\n\n${file ? readFileSync(`${folder}/${file}`, "utf8") : license}`;
    })
    .join("\n\n---\n\n");
}

// VS Code's extension page loads images only from the web, and would show these as broken.
function readmeWithoutImages() {
  return readFileSync("README.md", "utf8").replace(/^!\[.*\n\n/gm, "");
}

if (process.argv.includes("--tests")) {
  await build({
    ...node,
    entryPoints: ["test/**/*.test.ts", "test/e2e/python-extension/main.ts"],
    outbase: "test",
    outdir: "out",
    packages: "external",
  });
} else {
  const shipped = { bundle: true, minify: true, metafile: true, outdir: "dist" };
  const results = await Promise.all([
    build({ ...node, ...shipped, entryPoints: ["src/extension.ts"], external: ["vscode"] }),
    build({ ...shipped, entryPoints: ["webview/panel.ts", "webview/panel.css"], target: "chrome122" }),
  ]);
  writeFileSync("dist/NOTICES.txt", notices(results));
  writeFileSync("dist/README.md", readmeWithoutImages());
}
