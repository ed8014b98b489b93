import asyncio
import shutil

import numpy as np
import pytest
from playwright.async_api import async_playwright, expect

from tests.recognize.server.running import serving, wav
from tests.recognize.speech import RATE, joined, recognizer_of, utterances, wer

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream", "--disable-quic"]
REMEMBER_PARTIALS = """() => {
  const line = document.getElementById("partial");
  window.partials = [];
  new MutationObserver(() => partials.push(line.textContent)).observe(line, { childList: true });
}"""


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
def test_the_page_shows_a_microphones_and_a_files_text(trained, tmp_path):
    samples = joined([np.zeros(RATE, "f4"), *utterances(trained)[0][:3]])
    (path := tmp_path / "a.wav").write_bytes(wav(samples))
    (bad := tmp_path / "<b>notes.wav").write_text("no audio")
    expected = [one.text for one in recognizer_of(trained).transcribe(path).segments]
    expect.set_options(timeout=90_000)

    async def use(page, url):
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        await page.goto(url)
        await page.evaluate(REMEMBER_PARTIALS)
        await page.get_by_label("Token").fill("secret")
        lines, status = page.locator("#finals p"), page.get_by_role("status")
        await page.get_by_role("button", name="microphone").click()
        await expect(lines.nth(2)).to_be_visible()
        await page.get_by_role("button", name="Stop").click()
        await expect(status).to_have_text("Done.")
        # The browser resamples twice, and a busy machine makes it drop some audio.
        assert wer(expected, await lines.all_text_contents()) < 50
        assert len(set(await page.evaluate("partials"))) > 3
        await page.set_input_files("#file", bad)
        await expect(status).to_contain_text("<b>notes.wav: the upload: corrupt")
        await page.set_input_files("#file", path)
        await expect(status).to_have_text("Done.")
        assert await lines.all_text_contents() == expected and not errors

    async def run():
        flags = [*FLAGS, f"--use-file-for-fake-audio-capture={path}%noloop"]
        async with (
            serving(trained, "secret", two_pass=True) as (_, url),
            async_playwright() as driver,
        ):
            browser = await driver.chromium.launch(executable_path=CHROMIUM, args=flags)
            await use(await browser.new_page(), url)

    asyncio.run(run())
