// browse.js PAGE [PICTURE]: uses a report page in headless Chromium, and prints what it saw as JSON.
const { execFileSync } = require("node:child_process");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright-core");

async function use(page, seen) {
  const viewWidth = () => page.evaluate("view[1] - view[0]");
  seen.charts = await page.locator(".chart > span").allTextContents();
  seen.histograms = await page.locator(".histogram").count();
  seen.painted = await page.locator(".chart canvas").first().evaluate((canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((red, index) => index % 4 === 0 && red === 0x2f).length / (data.length / 4);
  });
  const [whole, chart] = [await viewWidth(), page.locator(".u-over").first()];
  const { width } = await chart.boundingBox();
  await chart.dragTo(chart, { sourcePosition: { x: width / 4, y: 20 }, targetPosition: { x: width / 2, y: 20 }, steps: 4 });
  seen.zoomed_to = (await viewWidth()) / whole;
  const firstKernel = () => page.locator("#kernel_stats td").first().textContent();
  seen.first_kernel = await firstKernel();
  await page.locator("#kernel_stats th", { hasText: "calls" }).getByRole("button").click();
  seen.most_called = await firstKernel();
  for (const link of await page.locator("#findings button").all()) await link.click();
}

async function main(file, picture) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  const browser = await chromium.launch({ executablePath });
  const page = await browser.newPage({ offline: true, viewport: { width: 1280, height: 900 } });
  const [address, seen] = [pathToFileURL(file).href, { errors: [], requests: [] }];
  page.on("pageerror", (error) => seen.errors.push(error.stack));
  page.on("console", (message) => seen.errors.push(message.text()));
  page.on("request", (request) => request.url() === address || seen.requests.push(request.url()));
  await page.goto(address);
  seen.open_ms = await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now())))));
  seen.text = await page.locator("main").innerText();
  seen.untitled_columns = (await page.locator("th").allTextContents()).filter((title) => !title).length;
  seen.findings = await page.locator("#findings b").allTextContents();
  if (picture) await page.screenshot({ path: picture, fullPage: true });
  if (await page.locator("#timeline").count()) await use(page, seen);
  await browser.close();
  console.log(JSON.stringify(seen));
}

main(...process.argv.slice(2));
