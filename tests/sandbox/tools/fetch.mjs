// Prints the body at a URL.
const response = await fetch(process.argv[2]);
process.stdout.write(await response.text());
