// Debian's Chromium under Puppeteer. As root it does not start with its sandbox.
module.exports = () => require('puppeteer-core').launch({
  executablePath: '/usr/bin/chromium',
  args: ['--no-sandbox', '--disable-gpu'],
  timeout: 120000,
});
