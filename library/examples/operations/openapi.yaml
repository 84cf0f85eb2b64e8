openapi: 3.1.0
info: {title: Platform, version: "1"}
paths:
  /services/{service}:
    parameters: [{$ref: "#/components/parameters/Service"}]
    get:
      operationId: get_service
      summary: Get a service's replicas and load.
      responses:
        "200":
          description: The service.
          content:
            application/json:
              example: {replicas: 2, cpu_percent: 96, p95_ms: 2400}
  /services/{service}/scale:
    parameters: [{$ref: "#/components/parameters/Service"}]
    post:
      operationId: scale_service
      summary: Set the number of a service's replicas.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [replicas]
              properties:
                replicas: {type: integer, minimum: 0, maximum: 20}
      responses:
        "202": {description: The change has begun.}
  /services/{service}/restart:
    parameters: [{$ref: "#/components/parameters/Service"}]
    post:
      operationId: restart_service
      summary: Restart a service's replicas, one at a time.
      responses:
        "202": {description: The restart has begun.}
components:
  parameters:
    Service:
      name: service
      in: path
      required: true
      description: The service's name, such as checkout.
      schema: {type: string}
