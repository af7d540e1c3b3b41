// leak.js MIB FILE: leaks from the event loop, and cleans up on SIGTERM meanwhile.
const fs = require("node:fs");

const maxMiB = Number(process.argv[2]);
const outputFile = process.argv[3];
const leaked = [];

function leak() {
  leaked.push(Buffer.alloc(1 << 20, 1));
  if (leaked.length < maxMiB) setImmediate(leak);
}

process.on("SIGTERM", () => {
  leaked.push(Buffer.alloc(2 << 20, 1));
  const start = process.cpuUsage();
  for (let used = 0; used < 50_000; ) {
    for (let i = 0; i < 1e5; i++);
    const { user, system } = process.cpuUsage(start);
    used = user + system;
  }
  setTimeout(() => {
    fs.writeFileSync(outputFile, "cleaned up\n");
    process.exit(0);
  }, 200);
});

setTimeout(() => process.exit(1), 300_000);
leak();
