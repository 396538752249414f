const { spawn } = require('child_process');
const crypto = require('crypto');
const fs = require('fs');
const zlib = require('zlib');

const KEY = process.env.KEY;
const tls = { cert: fs.readFileSync('cert.pem'), key: fs.readFileSync('key.pem'), allowHTTP1: true, maxSessionMemory: 1000 };
const server = require('http2').createSecureServer(tls);
const base64 = text => Buffer.from(text).toString('base64');
let goOn = () => {};
const together = [];

function log({ httpVersion: version, method, url, headers }) {
  fs.appendFileSync('log', JSON.stringify({ version, method, url, headers }) + '\n');
}

const routes = {
  '/': (request, response) => response.end(`HTTP/${request.httpVersion}\n`),
  // The second event waits for /go, so a gate that buffers hangs.
  '/events': (_, response) => {
    response.setHeader('content-type', 'text/event-stream');
    response.write('data: one\n\n');
    goOn = () => response.end('data: two\n\n');
  },
  '/v1/responses': (request, response) => request.resume().on('end', () => routes['/events'](request, response)),
  '/v1/messages': (request, response) => {
    let size = 0;
    request.on('data', part => size += part.length).on('end', () => response.end(`${size} bytes`));
  },
  '/go': (_, response) => response.end(() => goOn()),
  '/stall': () => {},
  '/endless': (_, response) => fs.createReadStream('/dev/zero').pipe(response),
  // Answers nobody until 400 are waiting.
  '/together': (_, response) => together.push(response) == 400 && together.forEach(it => it.end()),
  '/mirror': (request, response) => request.pipe(response),
  '/echo': (request, response) => {
    const credential = request.headers.authorization;
    response.setHeader('x-echo', credential);
    response.setHeader('set-cookie', 'session=1');
    const json = JSON.stringify(KEY).replaceAll('/', '\\/');
    const encoded = ['', 'a', 'ab'].map(before => base64(before + KEY));
    const body = [credential, encodeURIComponent(KEY), json, ...encoded].join('\n');
    response.setHeader('content-length', body.length);
    response.end(body);
  },
  '/split': (_, response) => {
    response.write(`key\n${KEY.slice(0, 9)}`);
    setTimeout(() => response.end(`${KEY.slice(9)}\n`), 600);
  },
  '/gzip': (_, response) => {
    response.setHeader('content-encoding', 'gzip');
    response.end(zlib.gzipSync(KEY));
  },
  '/broken': (request, response) => response.write('half\n', () => (request.stream ?? request.socket).destroy(new Error())),
  '/away': (request, response) => response.end('bye\n', () => request.stream.session?.close()),
};

function git(request, response) {
  if (!['git', 'x-access-token'].some(user => request.headers.authorization === `Basic ${base64(`${user}:${KEY}`)}`)) {
    return response.writeHead(401, { 'www-authenticate': 'Basic realm="git"' }).end();
  }
  const [path, query = ''] = request.url.split('?');
  const env = {
    PATH: process.env.PATH, GIT_PROJECT_ROOT: process.cwd(), GIT_HTTP_EXPORT_ALL: '1', REMOTE_USER: 'git',
    PATH_INFO: path, QUERY_STRING: query, REQUEST_METHOD: request.method,
    CONTENT_TYPE: request.headers['content-type'] ?? '', GIT_PROTOCOL: request.headers['git-protocol'] ?? '',
    HTTP_CONTENT_ENCODING: request.headers['content-encoding'] ?? '',
  };
  const backend = spawn('git', ['http-backend'], { env });
  const parts = [];
  request.pipe(backend.stdin).on('error', () => {});
  backend.stdout.on('data', part => parts.push(part)).on('end', () => {
    const all = Buffer.concat(parts);
    const end = all.indexOf('\r\n\r\n');
    response.setHeader('content-type', /Content-Type: (.*)/.exec(all.subarray(0, end))?.[1] ?? 'text/plain');
    response.end(all.subarray(end + 4));
  });
}

server.on('request', (request, response) => {
  log(request);
  (routes[request.url] ?? git)(request, response);
});

// Says the credential that it got, in two fragments, and then echoes one short message.
server.on('upgrade', (request, socket) => {
  log(request);
  const accept = crypto.createHash('sha1')
    .update(`${request.headers['sec-websocket-key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`).digest('base64');
  socket.write(`HTTP/1.1 101 Yes\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`);
  if (request.url == '/v1/responses') return socket.on('data', bytes => fs.appendFileSync('frames', bytes));
  const send = (first, bytes) => socket.write(Buffer.concat([Buffer.from([first, bytes.length]), bytes]));
  const credential = Buffer.from(request.headers['x-api-key'] ?? 'none');
  send(0x01, credential.subarray(0, 2));
  send(0x80, credential.subarray(2));
  socket.on('error', () => {}).once('data', frame => {
    send(0x81, frame.subarray(6).map((byte, at) => byte ^ frame[2 + at % 4]));
    send(0x88, Buffer.alloc(0));
    socket.end();
  });
});

process.on('uncaughtException', () => {});
server.listen({ fd: 0 }, 4096);
