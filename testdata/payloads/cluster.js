// A primary with two workers. On SIGTERM it collects each worker's state, disconnects
// them, and writes cluster.txt. Every process logs the signals that it receives.
const cluster = require("node:cluster");
const { once } = require("node:events");
const fs = require("node:fs");

const name = cluster.isPrimary ? "primary" : `worker ${cluster.worker.id}`;
for (const signal of ["SIGTERM", "SIGHUP", "SIGUSR2"]) {
  process.on(signal, () => fs.appendFileSync("signals", `${name} ${signal}\n`));
}
setTimeout(() => process.exit(9), 60_000).unref();

async function runPrimary() {
  const workers = [cluster.fork(), cluster.fork()];
  await Promise.all(workers.map((worker) => once(worker, "message")));
  const terminated = once(process, "SIGTERM");
  fs.writeFileSync("ready", "");
  await terminated;
  for (const worker of workers) {
    worker.send("report");
    const [state] = await once(worker, "message");
    fs.appendFileSync("cluster.txt", `${state}\n`);
  }
  cluster.disconnect(() => console.log("stopped"));
}

if (cluster.isPrimary) {
  runPrimary();
} else {
  process.on("message", () => process.send(`state of ${name}`));
  process.send("started");
}
