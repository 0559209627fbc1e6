// Start a run from TypeScript and print its result: npm install && npm start
import { Client, Connection } from "@temporalio/client";

type ImageLoop = (request: { prompt: string; max_rounds?: number }) => Promise<{
  accepted: boolean;
  stop_reason: string;
  best: { score: number | null; image: { uri: string } } | null;
}>;

const connection = await Connection.connect({ address: process.env.TEMPORAL_ADDRESS ?? "localhost:7233" });
const result = await new Client({ connection }).workflow.execute<ImageLoop>("ImageLoop", {
  taskQueue: "imageloop",
  workflowId: "sku-1046",
  args: [{ prompt: "a red circle", max_rounds: 5 }],
});
console.log(JSON.stringify({ accepted: result.accepted, picture: result.best?.image.uri }));
await connection.close();
