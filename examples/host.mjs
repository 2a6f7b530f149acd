// A host in another language, reading JSON lines from a child process. Its arguments go to `edge-infer run`:
// node examples/host.mjs --camera 0

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

const child = spawn("edge-infer", ["run", ...process.argv.slice(2), "--output", "-"], {
  stdio: ["ignore", "pipe", "inherit"],
});
const ended = once(child, "close");
let shown;
for await (const line of createInterface({ input: child.stdout })) {
  const row = JSON.parse(line);
  const label = row.error ? `error: ${row.error}` : (row.view ?? `no view (${row.reason})`);
  if (label !== shown) console.log((shown = label));
}
console.log("no view (stopped)"); // a view is never left standing once its source has gone
process.exitCode = (await ended)[0] ?? 1;
