// load.js MODE ORIGIN: many requests at once. Each mode prints what became of them.
const http2 = require('http2');
const tls = require('tls');
const { once } = require('events');
const { setTimeout: sleep } = require('timers/promises');

const [mode, origin] = process.argv.slice(2);
const { hostname: host, port } = new URL(origin);
const times = (count, make) => Array.from({ length: count }, make);
const dial = () => tls.connect({ host, port, servername: host }).on('error', () => {});
const tally = all => [...new Set(all)].sort().map(it => `${all.filter(other => other == it).length}x${it}`).join(' ');
const status = async url => {
  const response = await fetch(url);
  await response.text();
  return response.status;
};
const h2Status = async stream => (await once(stream.on('error', () => {}), 'response'))[0][':status'];

async function established(count) {
  const sockets = times(count, dial);
  await Promise.all(sockets.map(socket => once(socket, 'secureConnect')));
  return sockets;
}

const modes = {
  together: async () => tally(await Promise.all(times(400, () => status(`${origin}/together`)))),

  // Four crowds leave in turn, and a fifth stays while another host is asked.
  async giveUp() {
    for (let crowd = 0; crowd < 4; crowd++) {
      const sockets = times(300, dial);
      await Promise.all(sockets.map(socket => once(socket, 'connect')));
      await sleep(500);
      sockets.forEach(socket => socket.destroy());
    }
    await Promise.all(times(600, () => once(dial(), 'connect')));
    return status('https://b.test');
  },

  // Every connection is taken. One more waits in vain, and the next until a slot is free.
  async full() {
    const held = await established(512);
    const asking = dial();
    asking.write(`GET / HTTP/1.1\r\nHost: ${host}\r\n\r\n`);
    const [answer] = await once(asking, 'data');
    const other = await status('https://b.test');
    const waiting = status(origin);
    await sleep(200);
    held[0].destroy();
    return [`${answer}`.split(' ')[1], /retry-after/i.test(answer), other, await waiting].join(' ');
  },

  // Each client leaves with so much unsent that its FIN never arrives.
  async stalled() {
    const upload = Buffer.alloc(64 << 20);
    const uploads = await established(4);
    for (const socket of uploads) {
      socket.write(`PUT /stall HTTP/1.1\r\nHost: ${host}\r\nContent-Length: ${upload.length}\r\n\r\n`);
      socket.write(upload);
    }
    const idle = await established(508);
    await sleep(3000);
    uploads.forEach(socket => socket.destroy());
    const outcomes = [];
    while (outcomes.length < 5 && outcomes.at(-1) != 200) outcomes.push(await status(origin).catch(() => 0));
    return `${outcomes.at(-1)} ${idle.filter(socket => socket.readable).length}`;
  },

  async paused() {
    const session = http2.connect(origin, { maxSessionMemory: 1000 });
    const upload = Buffer.alloc(4 << 20);
    times(20, () => session.request({ ':path': '/stall', ':method': 'PUT' }).on('error', () => {}).write(upload));
    await Promise.all(times(20, () => h2Status(session.request({ ':path': '/endless' }).pause())));
    await sleep(2000);
    let length = 0;
    for await (const chunk of session.request({ ':path': '/mirror', ':method': 'PUT' }).end(upload)) length += chunk.length;
    return length == upload.length;
  },

  async large() {
    const body = Buffer.from(JSON.stringify({ system: 'x'.repeat(4 << 20) }));
    const post = () => http2.connect(origin).request({ ':path': '/v1/messages', ':method': 'POST', 'content-length': body.length });
    return tally(await Promise.all(times(200, () => h2Status(post().end(body)))));
  },

  async requests() {
    const sessions = times(11, () => http2.connect(origin));
    const streams = sessions.flatMap(session => times(100, () => session.request({ ':path': '/events' })));
    return `${tally(await Promise.all(streams.map(h2Status)))} ${await status('https://b.test')}`;
  },
};

modes[mode]().then(outcome => process.stdout.write(`${outcome}\n`, () => process.exit()));
